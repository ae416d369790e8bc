package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/examples/internal/exampletest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumertest"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func startService(fixture *exampletest.Fixture, configPath string, args ...string) *exampletest.Process {
	return fixture.Start(append([]string{"-http", "127.0.0.1:0", "-group", fixture.Group, "-config", configPath}, args...)...)
}

func createTopics(fixture *exampletest.Fixture, partitionCount int) {
	fixture.CreateTopic(fixture.Topic+".dlt", 1)
	fixture.CreateTopic(fixture.Group+".retry.0s", 1)
	fixture.CreateTopic(fixture.Topic, partitionCount)
}

func waitForReadiness(fixture *exampletest.Fixture, service *exampletest.Process) {
	fixture.WaitUntil("readiness", func() bool {
		status, _ := service.Get("/ready")
		return status == http.StatusOK
	})
}

func TestService_ReadinessAndDeadLetters(t *testing.T) {
	fixture := exampletest.NewEmbeddedFixture(t)
	service := startService(fixture, fixture.WriteClientFile("auto.commit.interval.ms=50"))
	fixture.WaitUntil("a probe that names a missing topic", func() bool {
		status, reason := service.Get("/ready")
		require.Equal(t, http.StatusServiceUnavailable, status)
		return strings.Contains(reason, fixture.Topic) || strings.Contains(reason, fixture.Group+".retry.0s")
	})
	createTopics(fixture, 1)
	fixture.Produce(fixture.Topic,
		kconsumertest.Record("ada", "not JSON"),
		kconsumertest.JSON("ada", order{ID: "free"}),
		kconsumertest.JSON("ada", order{ID: "tea", Cents: 250}))
	waitForReadiness(fixture, service)

	fixture.WaitCommitted(fixture.Group, fixture.Topic)
	dead := fixture.Read(fixture.Topic+".dlt", 2)
	require.Equal(t, []string{"not JSON", `{"id":"free","cents":0}`}, kconsumertest.Values(dead))
	reason, _ := dead[1].Headers.Get(kafkasink.HeaderError)
	assert.Contains(t, string(reason), `order "free" for 0 cents`)
	_, metrics := service.Get("/metrics")
	assert.Regexp(t, `\nkafka_listener_dead_letters_total\{.*\} 2\n`, metrics)
	assert.Contains(t, service.Stop(), "charged order=tea")
}

func TestService_StopCommitsInFlightOrders(t *testing.T) {
	fixture := exampletest.NewEmbeddedFixture(t)
	createTopics(fixture, 1)
	for range 10 {
		fixture.Produce(fixture.Topic, kconsumertest.JSON("ada", order{ID: "tea", Cents: 250}))
	}
	var startedCount atomic.Int64
	payments := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		startedCount.Add(1)
		time.Sleep(300 * time.Millisecond)
	}))
	defer payments.Close()
	service := startService(fixture, fixture.WriteClientFile("auto.commit.interval.ms=3600000"), "-payments", payments.URL)
	fixture.WaitUntil("the first charge", func() bool { return startedCount.Load() > 0 })

	output := service.Stop()
	assert.EqualValues(t, startedCount.Load(), strings.Count(output, "charged"))
	assert.Equal(t, startedCount.Load(), fixture.Committed(fixture.Group, fixture.Topic)[0])
}
