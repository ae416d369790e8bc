package docs_test

import (
	"context"
	"errors"
	"log"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest/migrationtest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func consumeWithListener(ctx context.Context, brokers []string, group, topic string, process func([]byte)) error {
	config := listener.Config{Consumer: kconsumer.Config{Brokers: brokers, GroupID: group}, Topics: []string{topic}}
	l, err := listener.New(config, listener.HandlerFunc(func(_ context.Context, r kconsumer.Record) error {
		process(r.Value)
		return nil // like MarkMessage or Ack; an error is like Nack
	}))
	if err != nil {
		return err
	}
	return l.Run(ctx)
}

func consumeWithPoll(ctx context.Context, brokers []string, group, topic string, process func([]byte)) (err error) {
	config, err := kconsumer.FromProperties(map[string]string{ // or write a kconsumer.Config
		"bootstrap.servers": strings.Join(brokers, ","),
		"group.id":          group,
		"auto.offset.reset": "earliest", // the default of franz-go and kafka-go
	})
	if err != nil {
		return err
	}
	c, err := kconsumer.New(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if err := c.Subscribe(topic); err != nil {
		return err
	}
	for ctx.Err() == nil {
		records, err := c.Poll(ctx)
		if kconsumer.IsFatal(err) {
			return err
		} else if err != nil && ctx.Err() == nil {
			log.Print(err)
		}
		for r := range records.All() {
			process(r.Value)
		}
	}
	return c.CommitSync(context.WithoutCancel(ctx)) // Close does not commit the last poll
}

func TestMigrationGuide_NativeProgramsOnRealKafka(t *testing.T) {
	kafkatest.ConnectReal(t) // skips
	var tests sync.WaitGroup
	tests.Go(func() { t.Run("listener", func(t *testing.T) { migrationtest.Run(t, consumeWithListener) }) })
	tests.Go(func() { t.Run("poll", func(t *testing.T) { migrationtest.Run(t, consumeWithPoll) }) })
	tests.Wait()
}

func TestMigrationGuide_EveryProgramIsTested(t *testing.T) {
	sources := readFile(t, "migration_test.go")
	for _, module := range []string{"saramacompat", "kafkagocompat", "watermill"} {
		sources += readFile(t, "../contrib/"+module+"/migration_guide_test.go")
	}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(readFile(t, "migration.md"), -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		program := regexp.MustCompile(`^func (\w+)`).FindStringSubmatch(block[1])
		require.NotNil(t, program, "the block does not start with a function:\n%s", block[1])
		assert.True(t, strings.Contains(sources, block[1]), "no test file has this block:\n%s", block[1])
		assert.True(t, strings.Contains(sources, "migrationtest.Run(t, "+program[1]+")"), "no test runs %s", program[1])
	}
}
