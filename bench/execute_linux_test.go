package main

import (
	"bytes"
	"cmp"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

func TestMain(m *testing.M) {
	client.RunJobIfChild()
	m.Run()
}

var tinyWorkload = load.Workload{Name: "tiny", Records: 1000, ValueBytes: 100, Partitions: 3, BatchBytes: 4 * kib, HasHeaders: true}

// newTimedScenario returns a timed drain of a megabyte on loopback.
func newTimedScenario(setup client.Setup) scenario {
	setup.Task, setup.TimeLimit = client.TimedDrain, cmp.Or(setup.TimeLimit, client.JobTimeout)
	return scenario{name: "timed", Workload: newBacklog(1000, 2), Setup: setup}
}

// newFakePlan is a plan for our consumer alone, on a broker of its own.
func newFakePlan(t *testing.T, scenarios ...scenario) plan {
	t.Helper()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return plan{brokers: cluster.ListenAddrs(), scenarios: scenarios, clients: client.All[:1], runs: 1, keep: true}
}

func TestExecute_EveryGoClientMatchesChecksumOnRealKafka(t *testing.T) {
	brokers := os.Getenv("KAFKA_BROKERS")
	if brokers == "" {
		t.Skip("KAFKA_BROKERS is not set")
	}
	p := plan{
		brokers: strings.Split(brokers, ","), runs: 1,
		clients: slices.DeleteFunc(slices.Clone(client.All), func(c client.Client) bool {
			return c.IsJava() || c.IsShare || c.Name == "kconsume" || c.BaselineOf != ""
		}),
		scenarios: []scenario{newDrainScenario(shapes, tinyWorkload), newTimedScenario(client.Setup{})},
	}
	p.scenarios[1].onlyClients = strings.Split(joinNames(p.clients), ",") // including the adapters

	results, err := p.execute(t.Context())

	require.NoError(t, err)
	for _, c := range p.getClients(p.scenarios[0]) {
		rate, _ := results[0].median(c.Name, client.Rate)
		assert.Positive(t, rate, c.Name)
	}
	for _, c := range p.clients {
		throughput, _ := results[1].median(c.Name, client.Throughput)
		assert.Positive(t, throughput, c.Name)
	}
}

func TestExecute_FailsOnChecksumMismatch(t *testing.T) {
	p := newFakePlan(t, newDrainScenario(shapes, tinyWorkload))
	_, err := p.execute(t.Context())
	require.NoError(t, err)

	job := client.Job{
		Brokers: p.brokers, Topics: tinyWorkload.Topics(), Partitions: tinyWorkload.Partitions,
		Expected: load.Totals{Records: tinyWorkload.Records},
	}
	_, err = p.runInterleaved(t.Context(), new(client.Runner), p.scenarios[0], job)

	assert.ErrorContains(t, err, "checksum mismatch")
}

func TestExecute_PeakRSSExcludesParent(t *testing.T) {
	parentMemory := bytes.Repeat([]byte{1}, 256<<20)

	results, err := newFakePlan(t, newDrainScenario(shapes, tinyWorkload)).execute(t.Context())

	require.NoError(t, err)
	peak, _ := results[0].median("ours", client.PeakRSS)
	assert.Greater(t, peak, float64(1<<20))
	assert.Less(t, peak, float64(len(parentMemory)))
	runtime.KeepAlive(parentMemory)
}

func TestExecute_TimedDrainStopsEarlyAndIsVerified(t *testing.T) {
	s := newTimedScenario(client.Setup{TimeLimit: time.Nanosecond, PollRecords: 1, RecordWorkTime: 100 * time.Millisecond})
	p := newFakePlan(t, s)
	results, err := p.execute(t.Context())
	require.NoError(t, err, "a full drain would exceed the job's timeout")
	throughput, _ := results[0].median("ours", client.Throughput)
	assert.Positive(t, throughput)

	job := client.Job{
		Setup: s.Setup, Brokers: p.brokers, Topics: s.Topics(), Partitions: s.Partitions, Expected: load.Totals{Records: s.Records},
		CheckPrefixes: func([]load.Totals) error { return assert.AnError },
	}
	_, err = p.runInterleaved(t.Context(), new(client.Runner), s, job)
	assert.ErrorIs(t, err, assert.AnError)
}

func TestExecute_CountsAndLimitsReceivedBytes(t *testing.T) {
	const brokerBytesPerSecond = 5e6
	s := newTimedScenario(client.Setup{Metered: true, BrokerBytesPerSecond: brokerBytesPerSecond})

	results, err := newFakePlan(t, s).execute(t.Context())

	require.NoError(t, err)
	ratio, _ := results[0].median("ours", client.ReceivedRatio)
	assert.Greater(t, ratio, 1.0, "batch and record headers are received too")
	throughput, _ := results[0].median("ours", client.Throughput)
	assert.Less(t, throughput, 1.1*brokerBytesPerSecond)
}

func TestExecute_ChildHoldsLiveHeap(t *testing.T) {
	const liveHeapBytes = 64 << 20
	p := newFakePlan(t, newDrainScenario(shapes, tinyWorkload))
	p.liveHeapBytes = liveHeapBytes

	results, err := p.execute(t.Context())

	require.NoError(t, err)
	peak, _ := results[0].median("ours", client.PeakRSS)
	assert.Greater(t, peak, float64(liveHeapBytes))
	allocationsPerRecord, _ := results[0].median("ours", client.Allocations)
	assert.Less(t, allocationsPerRecord, 100.0, "the heap's million objects must be allocated before the measurement")
}
