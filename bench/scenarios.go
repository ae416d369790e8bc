package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/link"
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

// A scenario is a job for the clients, and a row of a table.
type scenario struct {
	name    string
	section section
	load.Workload
	client.Setup
	cluster     clusterConfig
	link        link.Config   // between the clients and the cluster; the zero value is loopback
	fetchDelay  time.Duration // added to each Fetch request; requires a link
	usesTLS     bool
	produceRate int // records per second produced during the run

	groupConfigs map[string]string // of each new group

	onlyClients     []string        // if nil, every client that is not optional
	excludedClients []string        // the clients that do not support the scenario
	comparedMetrics []client.Metric // if nil, those of the task
	reference       string          // the scenario whose rate this one's is shown as a share of, if any
}

// hasLink reports whether the clients and the cluster are in separate network namespaces.
func (s scenario) hasLink() bool { return s.link != link.Config{} }

func (s scenario) getClusterConfig() clusterConfig {
	config := s.cluster
	config.isIsolated = s.hasLink()
	return config
}

// supports reports whether c runs in s. A baseline runs wherever the client that it is a build of does.
func (s scenario) supports(c client.Client) bool {
	name := cmp.Or(c.BaselineOf, c.Name)
	if s.onlyClients != nil {
		return slices.Contains(s.onlyClients, name)
	}
	return !c.Optional && !slices.Contains(s.excludedClients, name)
}

// String returns the scenario's name.
func (s scenario) String() string { return s.name }

// A section is the scenarios that share tables.
type section string

const (
	workloads section = "workloads"
	variants  section = "variants"
	handlers  section = "listener"
	latencies section = "latency"
	shapes    section = "shapes"

	network         section = "network"
	networkVariants section = "network-variants"
	networkShapes   section = "network-shapes"
	adapters        section = "adapters"
	resources       section = "resources"
	shareGroups     section = "share"
)

var sections = []section{network, networkVariants, networkShapes, workloads, variants, handlers, latencies, shapes, adapters, resources, shareGroups}

// String returns the section's name.
func (s section) String() string { return string(s) }

const kib = 1 << 10

var (
	small           = load.Workload{Name: "small", Records: 8e6, ValueBytes: 100, Partitions: 12, BatchBytes: 16 * kib}
	smallSubset     = small.Scaled(3.0 / 8) // shorter, as many scenarios read it
	singlePartition = load.Workload{Name: "single", Records: 2e5, ValueBytes: 100, Partitions: 1, BatchBytes: 16 * kib}
	idleWorkload    = load.Workload{Name: "still", Records: 1000, ValueBytes: 100, Partitions: 1000}

	clientsWithoutPoll = []string{"sarama", "kafka-go", "confluent"} // they return one record at a time
	poolingClients     = []string{"ours-release", "franz-go-pools"}
	clientsWithHandler = []string{"ours", "sarama"}
	onlyOurs           = []string{"ours"}
)

// scenarios run in this order, grouped by cluster. Those with the same workload and cluster share their topics.
var scenarios = slices.Concat(
	listNetworkScenarios(), listLoopbackAdapterScenarios(), loopbackScenarios, listResourceScenarios(), listShareScenarios(),
)

var loopbackScenarios = []scenario{
	newDrainScenario(workloads, small),
	newDrainScenario(workloads, newCompressedWorkload("small-lz4", 8e6, 100, kgo.CodecLz4)),
	newDrainScenario(workloads, load.Workload{
		Name: "headers", Records: 3e6, ValueBytes: 200, Partitions: 12, BatchBytes: 64 * kib, HasHeaders: true,
	}),
	newDrainScenario(workloads, load.Workload{Name: "one-part", Records: 6e6, ValueBytes: 100, Partitions: 1, BatchBytes: 64 * kib}),
	newDrainScenario(workloads, load.Workload{Name: "wide", Records: 4e6, ValueBytes: 100, Partitions: 1000, BatchBytes: 16 * kib}),
	newDrainScenario(workloads, load.Workload{Name: "tiny-batch", Records: 6e5, ValueBytes: 300, Partitions: 12}),
	newDrainScenario(workloads, load.Workload{Name: "tiny-lz4", Records: 3e5, ValueBytes: 700, Partitions: 12, Codec: kgo.CodecLz4}),
	newDrainScenario(workloads, load.Workload{Name: "kb", Records: 15e5, ValueBytes: 1000, Partitions: 12, BatchBytes: 256 * kib}),
	newDrainScenario(workloads, newCompressedWorkload("kb-lz4", 1e6, 1000, kgo.CodecLz4)),
	newDrainScenario(workloads, newCompressedWorkload("kb-snappy", 1e6, 1000, kgo.CodecSnappy)),
	newDrainScenario(workloads, newCompressedWorkload("kb-zstd", 1e6, 1000, kgo.CodecZstd)),
	newDrainScenario(workloads, newCompressedWorkload("kb-gzip", 5e5, 1000, kgo.CodecGzip)),

	newVariantScenario("auto-commit", client.Setup{Commit: client.Auto}),
	newVariantScenario("marked", client.Setup{Commit: client.Marked}, "java"),
	newVariantScenario("commit-async", client.Setup{Commit: client.Async, PollRecords: 500}, clientsWithoutPoll...),
	newVariantScenario("typed", client.Setup{Typed: true}),
	newVariantScenario("interceptor", client.Setup{Intercepted: true}),
	newVariantScenario("metrics", client.Setup{Scraped: true}),
	newVariantScenario("poll-of-1", client.Setup{PollRecords: 1}),
	newListenerScenario("by-partition", smallSubset, client.ListenerSetup{Order: "partition"}),
	newListenerScenario("by-key", smallSubset, client.ListenerSetup{Order: "key"}),
	newListenerScenario("unordered", smallSubset, client.ListenerSetup{Order: "none"}),
	{name: "commit-sync", section: variants, Workload: small.Scaled(1.0 / 8), Setup: client.Setup{Commit: client.Sync, PollRecords: 500}},
	{
		name: "aborts", section: variants, Setup: client.Setup{ReadCommitted: true}, excludedClients: []string{"kafka-go"},
		Workload: load.Workload{Name: "aborts", Records: 2e6, ValueBytes: 100, Partitions: 12, BatchBytes: 16 * kib, Aborts: true},
	},
	{name: "tls", section: variants, Workload: smallSubset, cluster: clusterConfig{hasTLS: true}, usesTLS: true},
	{name: "three-brokers", section: variants, Workload: smallSubset, cluster: clusterConfig{brokerCount: 3}},
	{
		name: "5-ms-handler", section: handlers, onlyClients: onlyOurs,
		Workload: load.Workload{Name: "keyed", Records: 6e5, ValueBytes: 100, Partitions: 1, BatchBytes: 64 * kib, Keys: 10_000},
		Setup: client.Setup{
			Commit: client.Auto, Listener: &client.ListenerSetup{Order: "key", Workers: 1000, HandlerTime: 5 * time.Millisecond},
		},
	},

	newTailScenario(1000),
	newTailScenario(100_000),
	newLatencyScenario("start", small.Scaled(1.0/8), client.Setup{Task: client.Start}),
	newLatencyScenario("start-in-group", small.Scaled(1.0/8), client.Setup{Task: client.Start, Commit: client.Auto}),
	newLatencyScenario("commits", singlePartition, client.Setup{Task: client.Commits, Commit: client.Sync, PollRecords: 1}),
	newLatencyScenario("idle", idleWorkload, client.Setup{Task: client.Idle}),

	newDrainScenario(shapes, load.Workload{Name: "10-bytes", Records: 4e6, ValueBytes: 10, Partitions: 12, BatchBytes: 16 * kib}),
	newDrainScenario(shapes, load.Workload{Name: "1-mb", Records: 1000, ValueBytes: 1e6, Partitions: 12}),
	newDrainScenario(shapes, load.Workload{
		Name: "java-snappy", Records: 5e5, ValueBytes: 1000, Partitions: 12, BatchBytes: 64 * kib, Codec: kgo.CodecSnappy, JavaSnappy: true,
	}),
	newDrainScenario(shapes, load.Workload{
		Name: "100-topics", Records: 3e4, ValueBytes: 100, Partitions: 3, BatchBytes: 16 * kib, TopicCount: 100,
	}),
	newDrainScenario(shapes, load.Workload{
		Name: "10000-partitions", Records: 2e5, ValueBytes: 100, Partitions: 1000, BatchBytes: 16 * kib, TopicCount: 10,
	}, "kafka-go"), // it opens a connection for each, which exceeds a broker's usual file descriptor limit
}

func newCompressedWorkload(name string, records int64, valueBytes int, codec kgo.CompressionCodecType) load.Workload {
	return load.Workload{Name: name, Records: records, ValueBytes: valueBytes, Partitions: 12, BatchBytes: 64 * kib, Codec: codec}
}

func newDrainScenario(in section, w load.Workload, excludedClients ...string) scenario {
	return scenario{name: w.Name, section: in, Workload: w, excludedClients: excludedClients}
}

func newVariantScenario(name string, setup client.Setup, excludedClients ...string) scenario {
	return scenario{name: name, section: variants, Workload: smallSubset, Setup: setup, excludedClients: excludedClients}
}

func newListenerScenario(name string, w load.Workload, l client.ListenerSetup) scenario {
	setup := client.Setup{Commit: client.Auto, Listener: &l}
	return scenario{name: name, section: handlers, Workload: w, Setup: setup, onlyClients: clientsWithHandler}
}

func newLatencyScenario(name string, w load.Workload, setup client.Setup) scenario {
	return scenario{name: name, section: latencies, Workload: w, Setup: setup, excludedClients: poolingClients}
}

func newTailScenario(produceRate int) scenario {
	name := fmt.Sprintf("%d-a-second", produceRate)
	s := newLatencyScenario(name, load.Workload{Name: name, Records: 12, ValueBytes: 100, Partitions: 12}, client.Setup{Task: client.Tail})
	s.produceRate = produceRate
	return s
}
