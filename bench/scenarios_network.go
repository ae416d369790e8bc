package main

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/link"
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

const (
	linkBytesPerSecond = 125e6 // a gigabit link
	// defaultRoundTrip is that of every network scenario but those that vary it.
	defaultRoundTrip = 20 * time.Millisecond
	// backlogRecords of 1,000 bytes take the link about as long as the default -time-limit.
	backlogRecords = 6e5
)

func newLinkConfig(roundTrip time.Duration) link.Config {
	return link.Config{RoundTrip: roundTrip, BytesPerSecond: linkBytesPerSecond}
}

// newBacklog returns a workload of 1,000-byte records.
func newBacklog(recordCount int64, partitionCount int32) load.Workload {
	return load.Workload{
		Name: fmt.Sprintf("%dp", partitionCount), Records: recordCount, ValueBytes: 1000, Partitions: partitionCount, BatchBytes: 64 * kib,
	}
}

// newNetworkScenario returns a timed drain of w, named after the round-trip time and w. Clients that recycle memory are left out,
// since the link limits them as it does the others.
func newNetworkScenario(in section, roundTrip time.Duration, w load.Workload) scenario {
	return scenario{
		name: fmt.Sprintf("%s-%s", roundTrip, w.Name), section: in, Workload: w, Setup: client.Setup{Task: client.TimedDrain},
		cluster: clusterConfig{hasTLS: true}, link: newLinkConfig(roundTrip), excludedClients: poolingClients,
	}
}

// listNetworkScenarios returns the scenarios with a link.
func listNetworkScenarios() (all []scenario) {
	backlogs := []load.Workload{newBacklog(backlogRecords, 1), newBacklog(backlogRecords, 12)}
	addVariant := func(in section, suffix string, w load.Workload, change func(*scenario)) {
		s := newNetworkScenario(in, defaultRoundTrip, w)
		if in == networkVariants {
			s.reference = s.name
		}
		s.name += "-" + suffix
		change(&s)
		all = append(all, s)
	}

	for _, roundTrip := range []time.Duration{2 * time.Millisecond, defaultRoundTrip, 80 * time.Millisecond} {
		for _, w := range backlogs {
			all = append(all, newNetworkScenario(network, roundTrip, w))
		}
	}
	for _, w := range backlogs {
		addVariant(networkVariants, "listener", w, func(s *scenario) {
			s.Commit, s.Listener, s.onlyClients = client.Auto, &client.ListenerSetup{Order: "partition"}, clientsWithHandler
		})
		addVariant(networkVariants, "kconsume", w, func(s *scenario) { s.onlyClients = []string{"kconsume"} })
		addVariant(networkVariants, "tls", w, func(s *scenario) { s.usesTLS = true })
	}
	inGroup := newNetworkScenario(adapters, defaultRoundTrip, backlogs[0])
	inGroup.Commit = client.Auto
	all = append(all, listAdapterScenarios(inGroup)...)
	for _, w := range backlogs {
		addVariant(networkShapes, "loss", w, func(s *scenario) { s.link.LossRate = 0.01 })
		addVariant(networkShapes, "slow-fetch", w, func(s *scenario) { s.fetchDelay = 200 * time.Millisecond })
	}
	for _, w := range []load.Workload{
		{Name: "100-bytes", Records: 4e6, ValueBytes: 100, Partitions: 12, BatchBytes: 16 * kib},
		{Name: "1-mb", Records: 600, ValueBytes: 1e6, Partitions: 12},
		newCompressedWorkload("zstd", 12e5, 1000, kgo.CodecZstd),
		{Name: "compacted", Records: 4e5, ValueBytes: 1000, Partitions: 1, BatchBytes: 64 * kib, Compacted: true},
		newBacklog(backlogRecords, 1000),
	} {
		all = append(all, newNetworkScenario(networkShapes, defaultRoundTrip, w))
	}
	for _, w := range backlogs {
		addVariant(network, "send-buffer", w, func(s *scenario) { s.cluster = clusterConfig{hasAutotunedBuffer: true} })
	}
	addVariant(networkVariants, "three-brokers", backlogs[1], func(s *scenario) { s.cluster = clusterConfig{brokerCount: 3} })
	return all
}
