package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
)

func newSamples(metric client.Metric, values ...float64) (samples []client.Sample) {
	for _, value := range values {
		samples = append(samples, client.Sample{metric: value})
	}
	return samples
}

var sampleResult = result{scenario{name: "sample", section: variants}, map[string][]client.Sample{
	"ours":           newSamples(client.Rate, 1e6, 12e6, 90e6),
	"ours-release":   newSamples(client.Rate, 14e6, 16e6),
	"franz-go":       newSamples(client.Rate, 3e6),
	"franz-go-pools": newSamples(client.Rate, 5e6),
	"java":           newSamples(client.Rate, 4e6),
	"sarama":         newSamples(client.Rate, 25e3),
	"confluent":      {nil},
}}

func TestFormatTables_SpeedupUsesBestComparablePeer(t *testing.T) {
	assert.Contains(t, formatTables([]result{sampleResult}),
		"| sample | 12.0 | 15.0 | 3.00 | 5.00 | 4.00 | 0.0250 | over 30s | 3.00x | 3.00x |\n")
}

func TestFormatTables_OmitsUnmeasuredAllocations(t *testing.T) {
	drained := result{newDrainScenario(workloads, small), map[string][]client.Sample{
		"ours": newSamples(client.Allocations, 0.002), "franz-go": newSamples(client.Allocations, 0.02), "java": newSamples(client.Rate, 4e6),
	}}
	assert.Contains(t, formatTables([]result{drained}), "| small | 0.00200 | 0.0200 | 10.00x |\n")
}

func TestFormatTables_LowerLatencyIsBetter(t *testing.T) {
	start := result{newLatencyScenario("start", small, client.Setup{Task: client.Start}), map[string][]client.Sample{
		"ours": newSamples(client.FirstRecord, 4e6), "java": newSamples(client.FirstRecord, 2e6), "sarama": newSamples(client.FirstRecord, 8e6),
	}}
	assert.Contains(t, formatTables([]result{start}), "| start, ms | 4.00 | 2.00 | 8.00 | 0.50x |\n")
}

func TestIsTooSlow_ExcludesOnlySlowPeers(t *testing.T) {
	var remaining []string
	for _, c := range client.All {
		if sampleResult.samples[c.Name] != nil && !sampleResult.isTooSlow(c) {
			remaining = append(remaining, c.Name)
		}
	}
	assert.Equal(t, []string{"ours", "ours-release", "franz-go", "franz-go-pools", "java"}, remaining)
}

func TestIsTooSlow_ComparesTimedDrainWithOurs(t *testing.T) {
	r := result{newNetworkScenario(network, defaultRoundTrip, small), map[string][]client.Sample{
		"ours": newSamples(client.Throughput, 90e6), "java": newSamples(client.Throughput, 6e6),
	}}
	assert.True(t, r.isTooSlow(client.Client{Name: "java"}))
}

func TestFormatTables_BaselineIsNotAPeer(t *testing.T) {
	r := result{scenario{name: "sample", section: variants}, map[string][]client.Sample{
		"ours": newSamples(client.Rate, 8e6), "baseline": newSamples(client.Rate, 10e6), "sarama": newSamples(client.Rate, 2e6), "java": {{}},
	}}
	assert.Contains(t, formatTables([]result{r}), "|  | ours | baseline | java | sarama | Ratio | To baseline |\n"+
		"| --- | --: | --: | --: | --: | --: | --: |\n| sample | 8.00 | 10.0 | failed | 2.00 | 4.00x | 0.80x |\n")
}

func TestFormatTables_ShowsShareOfReference(t *testing.T) {
	results := []result{
		{scenario{name: "poll", Task: client.TimedDrain}, map[string][]client.Sample{"ours": newSamples(client.Throughput, 100e6)}},
		{
			scenario{name: "command", Task: client.TimedDrain, reference: "poll"},
			map[string][]client.Sample{"kconsume": newSamples(client.Throughput, 85e6)},
		},
	}
	assert.Contains(t, formatTables(results), "| command | 85.0 | 100 | 85% |\n")
}

func TestFormatTables_ComparesAdapterWithOriginal(t *testing.T) {
	r := result{scenario{name: "sample", section: adapters}, map[string][]client.Sample{
		"kafkagocompat": newSamples(client.Rate, 3e6), "kafka-go": newSamples(client.Rate, 1e6),
	}}
	assert.Contains(t, formatTables([]result{r}), "| sample | 3.00 | 1.00 | 3.00x |\n")
}
