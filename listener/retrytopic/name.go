// Package retrytopic defines the names and the record format of a group's retry topics. Package listener reads them, and
// package kafkasink and "kconsume replay" write them.
//
// A group has one retry topic per delay, for all of its source topics. A record in one has the key, value and headers of
// the failed record, followed by the text headers that this package defines.
package retrytopic

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const nameInfix = ".retry."

// isLegalName reports whether name has the length and the characters of a topic name. Decode calls it for every record,
// so it is not a regular expression.
func isLegalName(name string) bool {
	const legalCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	return name != "" && len(name) <= 249 && strings.Trim(name, legalCharacters) == ""
}

// FormatName returns the name of group's retry topic for delay, such as "billing.retry.90s". The unit is the largest of
// h, m, s and ms that divides delay. A delay of zero names a topic that has only replayed dead letters, "billing.retry.0s".
//
// It returns an error if delay is negative or not a multiple of 1 ms, or if the result is not a legal topic name.
func FormatName(group string, delay time.Duration) (string, error) {
	if delay < 0 || delay%time.Millisecond != 0 {
		return "", fmt.Errorf("retry delay %v is negative or not a multiple of 1ms", delay)
	}
	name := group + nameInfix + formatDelay(delay)
	if group == "" || !isLegalName(name) {
		return "", fmt.Errorf("group ID %q cannot name a retry topic: the ID must not be empty, and %q must be "+
			"at most 249 letters, digits, dots, underscores or hyphens", group, name)
	}
	return name, nil
}

// ParseName is the inverse of [FormatName]. It reports whether topic is a retry topic of group, and if so its delay.
func ParseName(group, topic string) (delay time.Duration, ok bool) {
	owner, delay, ok := SplitName(topic)
	if !ok || owner != group {
		return 0, false
	}
	return delay, true
}

// SplitName is like [ParseName], for a retry topic of any group.
func SplitName(topic string) (group string, delay time.Duration, ok bool) {
	group, suffix, _ := strings.CutLast(topic, nameInfix)
	delay, err := time.ParseDuration(suffix)
	if err != nil {
		return "", 0, false
	}
	if name, _ := FormatName(group, delay); name != topic {
		return "", 0, false
	}
	return group, delay, true
}

func formatDelay(delay time.Duration) string {
	unit, suffix := time.Millisecond, "ms"
	switch {
	case delay == 0:
		return "0s"
	case delay%time.Hour == 0:
		unit, suffix = time.Hour, "h"
	case delay%time.Minute == 0:
		unit, suffix = time.Minute, "m"
	case delay%time.Second == 0:
		unit, suffix = time.Second, "s"
	}
	return strconv.FormatInt(int64(delay/unit), 10) + suffix
}
