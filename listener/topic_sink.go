package listener

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// sinkCheckInterval is the delay before a failed TopicSink.CheckTopics is repeated.
const sinkCheckInterval = time.Minute

// TopicSink is a [Sink] that writes to Kafka topics. A listener never consumes those topics: they are excluded from
// Config.Pattern, and are an error in Config.Topics. For a sink on another cluster, SinkFunc(sink.Put) turns that off.
type TopicSink interface {
	Sink

	// Destination returns the topics that Put writes to. The result must be constant.
	Destination() Destination

	// CheckTopics returns an error if any of the dead-letter or retry topics is missing or inaccessible. It is called when Run
	// starts and when the subscription grows. An error goes to Config.OnError, once a minute until the check passes.
	CheckTopics(ctx context.Context, topics []string) error
}

// Destination names the topics of a [TopicSink]. Exactly one field is set.
type Destination struct {
	Topic  string // the topic for all dead letters
	Suffix string // appended to the name of each record's topic
}

// TopicFor returns the dead-letter topic for the records of sourceTopic.
func (d Destination) TopicFor(sourceTopic string) string {
	return cmp.Or(d.Topic, sourceTopic+d.Suffix)
}

// checkNoOverlap returns an error if topics includes the dead-letter topic of one of its elements.
func (d Destination) checkNoOverlap(topics []string) error {
	for _, source := range topics {
		if target := d.TopicFor(source); slices.Contains(topics, target) {
			problem := fmt.Sprintf("%q is the DeadLetters topic for %q, so dead letters would be consumed again", target, source)
			return &kconsumer.ConfigError{Field: "Topics", Problem: problem}
		}
	}
	return nil
}

// buildExclusions returns the expressions that exclude the dead-letter topics from pattern. An invalid pattern has
// none, and is rejected by SubscribePattern.
func (d Destination) buildExclusions(pattern string) []string {
	if d.Topic != "" {
		if matched, _ := regexp.MatchString(`^(?:`+pattern+`)$`, d.Topic); !matched {
			return nil
		}
		return []string{regexp.QuoteMeta(d.Topic)}
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil
	}
	removeEndAnchors(parsed)
	return []string{`(?:` + parsed.String() + `)` + regexp.QuoteMeta(d.Suffix)}
}

// removeEndAnchors lets a suffix follow the text that expression matches.
func removeEndAnchors(expression *syntax.Regexp) {
	if expression.Op == syntax.OpEndText || expression.Op == syntax.OpEndLine {
		expression.Op = syntax.OpEmptyMatch
	}
	for _, operand := range expression.Sub {
		removeEndAnchors(operand)
	}
}

// sinkChecker calls TopicSink.CheckTopics for the subscription's dead-letter topics and the retry topics, until each has passed once.
type sinkChecker struct {
	sink        TopicSink
	consumer    consumerClient
	retryTopics retryTopics
	verified    map[string]bool
}

func (c sinkChecker) checkTopics(ctx context.Context) error {
	destination := c.sink.Destination()
	topics := []string{destination.Topic}
	if destination.Topic == "" {
		topics = nil
		for _, source := range c.consumer.Subscription() {
			if !c.retryTopics.contains(source) {
				topics = append(topics, destination.TopicFor(source))
			}
		}
	}
	topics = append(topics, c.retryTopics.listNames()...)
	topics = slices.DeleteFunc(topics, func(topic string) bool { return c.verified[topic] })
	if len(topics) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.consumer.Config().DefaultAPITimeout)
	defer cancel()
	if err := c.sink.CheckTopics(ctx, topics); err != nil {
		return fmt.Errorf("dead-letter topic check failed; a record that goes to the topic would stay unfinished: %w", err)
	}
	for _, topic := range topics {
		c.verified[topic] = true
	}
	return nil
}
