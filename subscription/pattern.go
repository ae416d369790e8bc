package subscription

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
)

// Pattern chooses topics by name.
type Pattern struct {
	source  string
	include *regexp.Regexp
	exclude []*regexp.Regexp

	matchesInternalTopic bool // set once the metadata has listed one that it matches and omits
}

// NewPattern compiles RE2 expressions, which must match the whole of a name.
func NewPattern(include string, exclude []string) (*Pattern, error) {
	var compiled []*regexp.Regexp
	for _, expression := range append([]string{include}, exclude...) {
		if _, err := regexp.Compile(expression); err != nil {
			return nil, fmt.Errorf("topic pattern: %w", err)
		}
		whole, err := regexp.Compile(`^(?:` + expression + `)$`)
		if err != nil || expression == "" {
			return nil, fmt.Errorf("topic pattern %q cannot match a whole name", expression)
		}
		compiled = append(compiled, whole)
	}
	return &Pattern{source: include, include: compiled[0], exclude: compiled[1:]}, nil
}

func (p *Pattern) matches(name string) bool {
	matches := func(r *regexp.Regexp) bool { return r.MatchString(name) }
	return matches(p.include) && !slices.ContainsFunc(p.exclude, matches)
}

// BrokerRegex returns the expression for a KIP-848 broker, which finds new topics sooner than a metadata refresh does. It
// returns "" if the broker would match more topics than the consumer reads: it has no exclusions, and includes internal topics.
func (p *Pattern) BrokerRegex() string {
	if p == nil || len(p.exclude) > 0 || p.matchesInternalTopic {
		return ""
	}
	return p.source
}

// selectTopics returns the topics in snapshot that match. It omits Kafka's internal topics unless includesInternal is set.
func (p *Pattern) selectTopics(snapshot *metadata.Snapshot, includesInternal bool) (topics []string) {
	for name, topic := range snapshot.Topics {
		switch {
		case topic.IsMissing() || !p.matches(name):
		case topic.Internal && !includesInternal:
			p.matchesInternalTopic = true
		default:
			topics = append(topics, name)
		}
	}
	return topics
}
