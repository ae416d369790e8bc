package client

import (
	"context"
	"log/slog"
	"os"

	"github.com/kafkaconsumer/kafka-consumer/interceptors"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/serde"
)

type ours struct{ release bool }

func (o ours) consume(ctx context.Context, j Job, m *collector) error {
	config, err := ourConfig(j)
	if err != nil {
		return err
	}
	if j.Listener != nil {
		return listen(ctx, config, j, m)
	}
	var c *kconsumer.Consumer
	if j.Scraped {
		c, err = newScrapedConsumer(config, m)
	} else {
		c, err = kconsumer.New(config)
	}
	if err != nil {
		return err
	}
	if j.Commit == NoGroup {
		err = c.AssignTopics(j.Topics...)
	} else {
		err = c.Subscribe(j.Topics...)
	}
	for counts := m.newCounter(); err == nil; counts.flush() {
		err = o.poll(ctx, c, &j, counts)
	}
	return err
}

func (o ours) poll(ctx context.Context, c *kconsumer.Consumer, j *Job, counts *counter) error {
	records, err := c.Poll(ctx)
	if err != nil {
		return err
	}
	if j.Typed {
		err = readTyped(ctx, records, counts)
	} else {
		err = readRaw(c, records, j.Commit == Marked, counts)
	}
	if err != nil {
		return err
	}
	j.simulateWork(counts.Records)
	if o.release {
		records.Release()
	}
	switch j.Commit {
	case Sync:
		return c.CommitSync(ctx)
	case Async:
		return c.CommitAsync(nil)
	}
	return nil
}

func readRaw(c *kconsumer.Consumer, records kconsumer.Records, mark bool, counts *counter) error {
	for r := range records.All() {
		counts.add(r.Partition, r.Offset, r.Key, r.Value)
		for key, value := range r.Headers.All() {
			counts.AddHeader(key, value)
		}
		if mark {
			if err := c.MarkDone(r.Next()); err != nil {
				return err
			}
		}
	}
	return nil
}

var typed = serde.New(serde.Int64(), serde.String())

func readTyped(ctx context.Context, records kconsumer.Records, counts *counter) error {
	for r, err := range typed.All(ctx, records) {
		if err != nil {
			return err
		}
		counts.AddRecord(r.Offset, r.Record.Key, r.Record.Value)
		counts.key, counts.value = r.Key, r.Value
	}
	return nil
}

func newOurConsumer(j Job) (*kconsumer.Consumer, error) {
	config, err := ourConfig(j)
	if err != nil {
		return nil, err
	}
	return kconsumer.New(config)
}

func ourConfig(j Job) (config kconsumer.Config, err error) {
	config = kconsumer.Config{
		Brokers: j.Brokers, MaxPollRecords: j.PollRecords,
		CommitMarkedOnly: j.Commit == Marked, DisableAutoCommit: j.Commit == Sync || j.Commit == Async,
	}
	if !j.startsAtEnd() {
		config.AutoOffsetReset = kconsumer.ResetEarliest
	}
	if j.Commit != NoGroup {
		config.GroupID = j.Group
	}
	if j.Intercepted {
		keepAll := func(_ context.Context, r kconsumer.Record) (kconsumer.Record, bool) { return r, true }
		config.Interceptors = []interceptors.Interceptor{interceptors.Funcs{Consume: keepAll}}
	}
	if j.dialer != nil {
		config.Dialer = j.dialer.dial
	}
	if j.Debug {
		config.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	config.TLS, err = j.tlsConfig()
	return config, err
}
