package kafkagocompat

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// messageStats are the counts since the last Stats call that the Reader's mutex guards.
type messageStats struct{ messageCount, byteCount, rebalanceCount, errorCount int64 }

// requestStats collects the consumer's trace events since the last Stats call.
type requestStats struct {
	mu      sync.Mutex
	current requestSummaries
}

type requestSummaries struct {
	dialTime, readTime, waitTime, fetchSize, fetchBytes summary
	errorCount                                          int64
}

type summary kafka.SummaryStats

func (s *summary) add(value int64) {
	if s.Count == 0 {
		s.Min = value
	}
	s.Min, s.Max = min(s.Min, value), max(s.Max, value)
	s.Count++
	s.Sum += value
	s.Avg = s.Sum / s.Count
}

func (s *summary) toDurationStats() kafka.DurationStats {
	return kafka.DurationStats{
		Avg: time.Duration(s.Avg), Min: time.Duration(s.Min), Max: time.Duration(s.Max), Count: s.Count, Sum: time.Duration(s.Sum),
	}
}

func (s *requestStats) update(err error, f func(*requestSummaries)) {
	if errors.Is(err, context.Canceled) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.current.errorCount++
	}
	f(&s.current)
}

func (s *requestStats) newTrace() kconsumer.Trace {
	return kconsumer.Trace{
		ConnectDone: func(info kconsumer.ConnectInfo) {
			s.update(info.Err, func(current *requestSummaries) { current.dialTime.add(int64(info.Duration)) })
		},
		RequestDone: func(info kconsumer.RequestInfo) {
			s.update(info.Err, func(current *requestSummaries) {
				if info.API == "Fetch" {
					current.waitTime.add(int64(info.Duration))
					current.fetchBytes.add(int64(info.BytesReceived))
				}
			})
		},
		BatchesDecoded: func(info kconsumer.BatchInfo) {
			s.update(nil, func(current *requestSummaries) {
				current.readTime.add(int64(info.Duration))
				current.fetchSize.add(int64(info.Records))
			})
		},
	}
}

// Stats returns the gauges, and the counters and summaries since the last call.
//
// WaitTime and FetchBytes describe Fetch responses, each of which may cover many partitions. ReadTime and FetchSize describe
// decoding steps. Timeouts is 0: a request that times out counts in Errors. In a group, Lag is the sum over all partitions.
func (r *Reader) Stats() kafka.ReaderStats {
	var requests requestSummaries
	r.requestStats.update(nil, func(current *requestSummaries) { requests, *current = *current, requestSummaries{} })
	lag, partition := r.consumer.Load().Stats().Lag, r.config.Partition
	if r.isInGroup() {
		partition = -1
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	messages, queueLength := r.messageStats, int64(r.queue.recordCount)
	r.messageStats = messageStats{}
	return kafka.ReaderStats{
		Dials:      requests.dialTime.Count,
		Fetches:    requests.waitTime.Count,
		Messages:   messages.messageCount,
		Bytes:      messages.byteCount,
		Rebalances: messages.rebalanceCount,
		Errors:     messages.errorCount + requests.errorCount,

		DialTime:   requests.dialTime.toDurationStats(),
		ReadTime:   requests.readTime.toDurationStats(),
		WaitTime:   requests.waitTime.toDurationStats(),
		FetchSize:  kafka.SummaryStats(requests.fetchSize),
		FetchBytes: kafka.SummaryStats(requests.fetchBytes),

		Offset:        max(r.position.offset, 0),
		Lag:           lag + queueLength,
		MinBytes:      int64(r.config.MinBytes),
		MaxBytes:      int64(r.config.MaxBytes),
		MaxWait:       r.config.MaxWait,
		QueueLength:   min(queueLength, int64(r.config.QueueCapacity)),
		QueueCapacity: int64(r.config.QueueCapacity),

		ClientID:  r.config.Dialer.ClientID,
		Topic:     r.config.Topic,
		Partition: strconv.Itoa(partition),

		DeprecatedFetchesWithTypo: requests.waitTime.Count,
	}
}
