package properties

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const jaasKey = "sasl.jaas.config"

// jaasConfig is a parsed sasl.jaas.config. Option names preserve case, which SASL extensions require, but are matched
// case-insensitively.
type jaasConfig struct {
	module  string
	options map[string]string
	// hasUnquotedSecret means that a secret is unquoted, so the next option name may be part of that secret.
	hasUnquotedSecret bool
}

const jaasSeparator = `(?:\s|/\*.*?\*/|//[^\n]*)`

var (
	jaasModule = regexp.MustCompile(`(?is)^` + jaasSeparator + `*([\w.$]+)\s+(?:required|requisite|sufficient|optional)\b`)
	jaasOption = regexp.MustCompile(
		`(?s)^` + jaasSeparator + `+([\w.$-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"'“”‘’]+))`)
	jaasEnd      = regexp.MustCompile(`(?s)^` + jaasSeparator + `*;?` + jaasSeparator + `*$`)
	secretOption = regexp.MustCompile(`(?i)password|secret|assertion$`)
	jaasEscape   = regexp.MustCompile(`(?s)\\([0-3][0-7]{2}|[0-7]{1,2}|.)`)
)

// parseJAAS parses sasl.jaas.config. Its errors omit the value, because any part of a malformed one may be the password.
func (s *Settings) parseJAAS() jaasConfig {
	text, parsed := s.Get(jaasKey), jaasConfig{options: map[string]string{}}
	if text == "" {
		return parsed
	}
	if match := jaasModule.FindStringSubmatch(text); match != nil {
		parsed.module, text = stripJavaPackage(match[1]), text[len(match[0]):]
	}
	for option := jaasOption.FindStringSubmatch(text); option != nil; option = jaasOption.FindStringSubmatch(text) {
		parsed.options[option[1]] = jaasEscape.ReplaceAllStringFunc(option[2]+option[3], decodeJAASEscape) + option[4]
		parsed.hasUnquotedSecret = parsed.hasUnquotedSecret || option[4] != "" && secretOption.MatchString(option[1])
		text = text[len(option[0]):]
	}
	if parsed.module == "" || !jaasEnd.MatchString(text) {
		s.AddError(jaasKey, `the value is not of the form MODULE required name="value" ...; with one module, straight quotes and ASCII spaces`)
	}
	return parsed
}

// decodeJAASEscape decodes one escape sequence as Java's StreamTokenizer does.
func decodeJAASEscape(escape string) string {
	if code, err := strconv.ParseUint(escape[1:], 8, 8); err == nil {
		return string(rune(code))
	}
	if i := strings.Index("abfnrtv", escape[1:]); i >= 0 {
		return "\a\b\f\n\r\t\v"[i : i+1]
	}
	return escape[1:]
}

// takeOption removes the options in names, and returns the value of the first one that is present.
func (j jaasConfig) takeOption(names ...string) (value string) {
	for _, name := range slices.Backward(names) {
		for optionName := range j.options {
			if strings.EqualFold(optionName, name) {
				value = j.options[optionName]
				delete(j.options, optionName)
			}
		}
	}
	return value
}

func (j jaasConfig) takeBoolOption(name string) bool {
	return strings.EqualFold(j.takeOption(name), "true")
}

// takeOptionsWithPrefix removes the options whose names start with prefix, and returns them without prefix.
func (j jaasConfig) takeOptionsWithPrefix(prefix string) map[string]string {
	taken := map[string]string{}
	for name, value := range j.options {
		if rest, found := strings.CutPrefix(name, prefix); found {
			taken[rest] = value
			delete(j.options, name)
		}
	}
	return taken
}

// validateJAAS records an error if j's login module is not in modules, or if j has an option that was not taken.
func (s *Settings) validateJAAS(j jaasConfig, modules ...string) {
	if j.module != "" && !slices.ContainsFunc(modules, func(m string) bool { return strings.EqualFold(m, j.module) }) {
		s.AddError(jaasKey, "the module is %s, but sasl.mechanism requires %s; %s", j.module, modules[0], customSASLHint)
	}
	for _, name := range slices.Sorted(maps.Keys(j.options)) {
		if j.hasUnquotedSecret {
			s.AddError(jaasKey, "unexpected option: put the password in straight quotes")
		}
		if suggestion := findSimilarKey(strings.ToLower(name), []string{"username", "password", "clientid", "clientsecret"}); suggestion != "" {
			s.AddError(jaasKey, "unexpected option %s: it is misspelled, or not valid for sasl.mechanism=%s", name, s.Get(mechanismKey))
		}
		s.AddError(jaasKey, "the option %s is not supported; %s", redactInvalidKey(name), customSASLHint)
	}
}
