package listener

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

const (
	// maxRetryTopicWait is the longest wait that a record in a retry topic may request. A later due time is invalid.
	maxRetryTopicWait = 30 * 24 * time.Hour

	// dueTolerance is how far a due time may be past the end of its topic's delay, as with clock skew, before the record
	// has to pass through a retry topic again.
	dueTolerance = time.Second
)

// RetrySink is a [TopicSink] that also writes to retry topics, as Config.RetryDelays requires. Package kafkasink has one.
type RetrySink interface {
	TopicSink

	// PutRetry writes retry to topic in the format of package retrytopic, partitioned by key, with the time of writing
	// as its timestamp. It returns nil once all in-sync replicas have the record, and is retried like Put.
	PutRetry(ctx context.Context, topic string, retry retrytopic.Retry) error
}

// retryTopics maps the names of the group's retry topics to their delays.
type retryTopics map[string]time.Duration

// listRetryTopics returns the topics of RetryDelays and Replay.
func (c *Config) listRetryTopics() (retryTopics, error) {
	delays := slices.Clone(c.RetryDelays)
	if c.Replay {
		delays = append(delays, 0)
	}
	topics := retryTopics{}
	for _, delay := range delays {
		name, err := retrytopic.FormatName(c.Consumer.GroupID, delay)
		if err != nil {
			return nil, err
		}
		topics[name] = delay
	}
	return topics, nil
}

func (topics retryTopics) listNames() []string { return slices.Sorted(maps.Keys(topics)) }

func (topics retryTopics) contains(name string) bool {
	_, found := topics[name]
	return found
}

// extendPattern returns an expression that matches the topics and whatever pattern matches. It returns an error if one
// of exclusions would exclude a topic.
func (topics retryTopics) extendPattern(pattern string, exclusions []string) (string, error) {
	if _, err := regexp.Compile(pattern); err != nil || len(topics) == 0 {
		return pattern, nil //nolint:nilerr // SubscribePattern reports it
	}
	pattern = `(?:` + pattern + `)`
	for _, name := range topics.listNames() {
		pattern += `|` + regexp.QuoteMeta(name)
		for _, exclusion := range exclusions {
			if matched, _ := regexp.MatchString(`^(?:`+exclusion+`)$`, name); matched {
				return "", &kconsumer.ConfigError{Field: "ExcludePatterns", Problem: fmt.Sprintf("%q excludes the retry topic %q", exclusion, name)}
			}
		}
	}
	return pattern, nil
}

// decodeRetry sets the retry state of a task that was polled from the retry topic with the given delay. An invalid
// record goes to the dead letters. wallOrigin is the time of day at the scheduler's time 0.
func (p *retryPolicy) decodeRetry(t *task, topicDelay time.Duration, wallOrigin time.Time) {
	state := t.ensureRetryState()
	retry, err := retrytopic.Decode(t.record, p.group)
	now := wallOrigin.Add(t.polledAt)
	if err == nil && retry.Due.Sub(now) > maxRetryTopicWait+topicDelay {
		err = fmt.Errorf("%w: header %s is %v, which is more than %v away", retrytopic.ErrInvalid, retrytopic.HeaderDue, retry.Due.UTC(), maxRetryTopicWait)
	}
	if err != nil {
		state.isInvalid = true
		state.startWrite(&sinkWrite{cause: Permanent(err)})
		return
	}
	state.original = &retry.Record
	state.attempts = retry.Attempts
	state.failedCalls = retry.Attempts
	t.size += int32(taskOverheadBytes + retry.Record.Size() - len(retry.Record.Key) - len(retry.Record.Value))

	// No record waits longer than the topic's delay, so that it does not hold up those after it.
	wait := max(retry.Due.Sub(now), 0)
	maxWait := topicDelay
	if t.record.Timestamp >= 0 {
		maxWait -= min(max(now.Sub(t.record.Time()), 0), topicDelay)
	}
	if remaining := wait - maxWait; remaining > dueTolerance && len(p.retryDelays) > 0 {
		state.startWrite(&sinkWrite{errors.New(retry.LastError), p.chooseRetryDelay(remaining), t.polledAt + wait})
		wait = maxWait
	}
	state.dueAt = t.polledAt + min(wait, maxWait+dueTolerance)
}

// mayHaveRetries returns false if prepareRetryTasks does nothing for topic.
func (l *Listener) mayHaveRetries(topic string) bool {
	if l.config.Pattern == "" {
		return l.retryTopics.contains(topic)
	}
	_, _, isRetryTopic := retrytopic.SplitName(topic)
	return isRetryTopic
}

// prepareRetryTasks decodes the tasks if topic is one of the group's retry topics. If a Pattern matched another group's
// retry topic instead, it marks that group's records as skipped.
func (l *Listener) prepareRetryTasks(topic string, tasks taskList) {
	if delay, found := l.retryTopics[topic]; found {
		wallOrigin := l.findWallOrigin()
		for t := range tasks.all {
			l.retryPolicy.decodeRetry(t, delay, wallOrigin)
		}
		return
	}
	if l.config.Pattern == "" {
		return
	}
	if group, _, isRetryTopic := retrytopic.SplitName(topic); isRetryTopic {
		for t := range tasks.all {
			_, err := retrytopic.Decode(t.record, group)
			t.isSkipped = err == nil
		}
	}
}

// writeToSink passes a dead letter or a retry to Config.DeadLetters.
func (l *Listener) writeToSink(ctx context.Context, t *task) error {
	write := t.retry.write
	failure := *l.retryPolicy.newFailure(t, write.cause)
	if write.retryDelay == 0 {
		return l.config.DeadLetters.Put(ctx, failure)
	}
	topic, err := retrytopic.FormatName(failure.Group, write.retryDelay)
	if err != nil {
		return err
	}
	return l.retrySink.PutRetry(ctx, topic, retrytopic.Retry{
		Record: failure.Record, Group: failure.Group, Attempts: failure.Attempts,
		Due: l.findWallOrigin().Add(write.dueAt), LastError: failure.Err.Error(),
	})
}
