package properties

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Java treats a backslash as an escape character, and librdkafka treats it as a literal. These are the keys with a
// single-line, free-text value that librdkafka reads. All other keys follow Java.
var (
	librdkafkaOnlyTextKeys = strings.Fields(`
		sasl.username sasl.password sasl.kerberos.principal sasl.kerberos.keytab
		sasl.oauthbearer.client.id sasl.oauthbearer.client.secret sasl.oauthbearer.extensions
		ssl.ca.location ssl.certificate.location ssl.key.location https.ca.location`)
	sharedTextKeys = strings.Fields(`
		client.id client.rack group.id group.instance.id ssl.key.password ssl.keystore.location ssl.keystore.password
		sasl.kerberos.service.name sasl.oauthbearer.scope sasl.oauthbearer.assertion.file
		sasl.oauthbearer.assertion.private.key.file sasl.oauthbearer.assertion.private.key.passphrase ` + oauthClientID + " " + oauthClientSecret)
)

var (
	propertyLine = regexp.MustCompile(`^\s*([\w.]+)\s*[=:\s]\s*(.*)`)
	// onlyLiteralBackslashes matches a value in which each backslash precedes a letter or digit.
	onlyLiteralBackslashes = regexp.MustCompile(`^(?:[^\\]|\\[\pL\pN])*$`)
	// onlyExplicitEscapes matches a value whose escapes are all \\, \uXXXX, or a line continuation that follows a
	// space, a comma or the key-value separator.
	onlyExplicitEscapes = regexp.MustCompile(`^(?:[^\\]|\\\\|\\u[[:xdigit:]]{4})*(?:(?:^|[ ,])\\)?$`)
	// onlyJavaEscapes also allows the punctuation that Properties.store escapes, and any line continuation.
	onlyJavaEscapes = regexp.MustCompile(`^(?:[^\\]|\\[\\=:#! ]|\\u[[:xdigit:]]{4})*\\?$`)
)

// resolveBackslashes corrects values, which were parsed from text by Java's rules, where a backslash is a literal, as in
// sasl.username=CORP\alice. If a backslash is ambiguous, it returns an error that starts with the line number.
func resolveBackslashes(text string, values map[string]string) error {
	lines := strings.Split(text, "\n")
	seenKeys := map[string]bool{}
	for index, line := range slices.Backward(lines) { // the last occurrence of a key is the effective one
		match := propertyLine.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		key, rawValue := match[1], match[2]
		if _, isKey := values[key]; !isKey || seenKeys[key] {
			continue
		}
		seenKeys[key] = true
		isLibrdkafkaOnly := slices.Contains(librdkafkaOnlyTextKeys, strings.ToLower(key))
		isShared := slices.Contains(sharedTextKeys, strings.ToLower(key))
		switch {
		case !isLibrdkafkaOnly && !isShared, onlyExplicitEscapes.MatchString(rawValue):
		case isShared && onlyJavaEscapes.MatchString(rawValue):
		case isLibrdkafkaOnly && onlyLiteralBackslashes.MatchString(rawValue) && !strings.Contains(rawValue, `\u`):
			values[key] = rawValue
		default:
			return fmt.Errorf(`%d: %s: ambiguous backslash, which is an escape in Java and a literal in librdkafka: `+
				`write \\ for a literal backslash, or remove it`, index+1, key)
		}
	}
	return nil
}
