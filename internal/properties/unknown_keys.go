package properties

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Validate classifies each key that was not read, and returns all recorded errors. consumerKeys are the keys that the caller
// supports. If there is no error, it logs the ignored keys.
func (s *Settings) Validate(consumerKeys []string) error {
	supportedKeys := slices.Concat(consumerKeys, SecurityKeys, slices.Sorted(maps.Keys(aliases)), []string{providersKey})
	var ignored, inapplicable, groupConfigs, unknown []string
	for _, key := range s.sortedKeys() {
		isJAAS := strings.HasSuffix(key, jaasKey) // a login module has options with the same names
		if containsSecurityProperty(s.entries[key].value) && validKeyPattern.MatchString(key) && !isJAAS {
			s.AddError(key, "the value contains a security property: check for a stray backslash or a missing newline")
		}
		switch e := s.entries[key]; {
		case e.isRead, key == providersKey, strings.HasPrefix(key, providersKey+"."):
		case slices.Contains(supportedKeys, key):
			inapplicable = append(inapplicable, e.spelling)
		case slices.Contains(ignoredKeys, key), hasAnyPrefix(key, ignoredPrefixes):
			ignored = append(ignored, redactInvalidKey(e.spelling))
		case strings.HasPrefix(key, "share.") && !strings.HasPrefix(key, "share.ac"): // the client's keys start with that
			groupConfigs = append(groupConfigs, redactInvalidKey(e.spelling))
		default:
			s.validateUnknownKey(key, supportedKeys)
			name := redactInvalidKey(e.spelling)
			if e.value == "" { // it may be a password on its own line
				name = redacted
			}
			unknown = append(unknown, name)
		}
	}
	if len(s.errs) > 0 {
		return s.Err()
	}
	if len(ignored) > 0 {
		s.logger.Info("ignoring properties that are for producers, other clients or other tools", "keys", ignored)
	}
	if len(inapplicable) > 0 {
		s.logger.Warn("ignoring properties that the configured security protocol and mechanism do not use", "keys", inapplicable)
	}
	if len(groupConfigs) > 0 {
		s.logger.Warn("ignoring share group configs, which are not client settings: set them with kafka-configs.sh", "keys", groupConfigs)
	}
	if len(unknown) > 0 {
		s.logger.Warn("ignoring unknown properties", "keys", unknown)
	}
	return nil
}

// validateUnknownKey records an error if key is unsafe to ignore. Any other key may belong to the application.
func (s *Settings) validateUnknownKey(key string, supportedKeys []string) {
	dotted := separators.ReplaceAllString(key, ".")
	switch suggestion := findSimilarKey(dotted, supportedKeys); {
	case suggestion != "" && key != "ssl.crl.location": // a real key, not a misspelling of ssl.ca.location
		s.AddError(key, "unknown key: did you mean %s?", suggestion)
	case strings.HasPrefix(dotted, "share.ac"): // ignoring the explicit mode would accept unfinished records
		s.AddError(key, "unknown key: did you mean share.acknowledgement.mode or share.acquire.mode?")
	case key == "topic.blacklist":
		s.AddError(key, "unsupported key: pass the patterns to SubscribePattern")
	case hasAnyPrefix(dotted, securityPrefixes) && s.entries[key].value != "":
		s.AddError(key, "this security setting is not supported: remove it, or set Config.TLS or Config.SASL in code")
	default:
		suggestion = findKeySuffix(dotted, supportedKeys)
		unprefixed := s.entries[canonicalizeKey(suggestion)] // Kafka Connect files contain both forms
		if suggestion != "" && (unprefixed == nil || unprefixed.value != s.Get(key)) {
			s.AddError(key, "unknown key: did you mean %s, with no prefix?", suggestion)
		}
	}
}

// assignedName matches a dotted name that is followed by a key-value separator.
var assignedName = regexp.MustCompile(`([a-z.]+) *[=:]`)

// containsSecurityProperty reports whether value contains an assignment to a security key. That results from a stray
// line continuation or a missing newline, and the security setting would be lost.
func containsSecurityProperty(value string) bool {
	for _, match := range assignedName.FindAllStringSubmatch(strings.ToLower(value), -1) {
		if slices.ContainsFunc(securityKeySpellings, func(key string) bool { return strings.HasSuffix(match[1], key) }) {
			return true
		}
	}
	return false
}

// securityKeySpellings lists SecurityKeys with their aliases, and the unsupported CRL key.
var securityKeySpellings = func() []string {
	spellings := []string{"ssl.crl.location"}
	for _, key := range SecurityKeys {
		spellings = append(spellings, ListSpellings(key)...)
	}
	return spellings
}()

var separators = regexp.MustCompile(`[^a-z0-9]+`)

// findKeySuffix returns the supported key that ends a key such as spring.kafka.consumer.group-id or KAFKA_SECURITY_PROTOCOL.
func findKeySuffix(key string, supportedKeys []string) string {
	for _, candidate := range supportedKeys {
		prefix, found := strings.CutSuffix(key, "."+candidate)
		if found && (strings.Contains(prefix, "kafka") || strings.Contains(prefix, "consumer") || candidate == protocolKey) {
			return candidate
		}
	}
	return ""
}

// findSimilarKey returns the candidate within edit distance 2 of key, or with the same words apart from their order and a
// time unit.
func findSimilarKey(key string, candidates []string) (suggestion string) {
	minDistance := 3
	keyWords := splitSortedWords(key)
	for _, candidate := range candidates {
		if len(keyWords) > 0 && strings.Contains(candidate, keyWords[0]) && slices.Equal(keyWords, splitSortedWords(candidate)) {
			return candidate
		}
		if max(len(key)-len(candidate), len(candidate)-len(key)) >= minDistance { // a lower bound of the edit distance
			continue
		}
		if d := computeEditDistance(key, candidate); d < minDistance {
			suggestion, minDistance = candidate, d
		}
	}
	return suggestion
}

func splitSortedWords(key string) []string {
	isUnit := func(word string) bool { return word == "" || word == "ms" || word == "millis" || word == "seconds" }
	return slices.DeleteFunc(slices.Sorted(strings.SplitSeq(key, ".")), isUnit)
}

// computeEditDistance returns the Levenshtein distance between a and b, in bytes.
func computeEditDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
