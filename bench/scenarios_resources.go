package main

import (
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

const (
	// resourceBacklogRecords of 1,000 bytes are several times the default MaxBufferedBytes.
	resourceBacklogRecords = 4e5
	// fullDrainTimeLimit lets a slow reader finish, so that no prefetched bytes count as received but not consumed.
	fullDrainTimeLimit = 20 * time.Second
)

var (
	oursAndFranz   = []string{"ours", "franz-go"}
	pollingClients = []string{"ours", "ours-release", "franz-go"}
)

// listResourceScenarios returns the scenarios that measure bandwidth, memory and connections instead of speed.
func listResourceScenarios() []scenario {
	onePartition := newBacklog(resourceBacklogRecords, 1)
	const consumerCount, brokerCount = 200, 10
	return slices.Concat(listReceivedBytesScenarios(), listPeakRSSScenarios(), []scenario{
		newResourceScenario("200-consumers", newBacklog(1000, 1), client.Setup{Consumers: consumerCount}, oursAndFranz, client.PeakRSS),
		newResourceScenario("seek", onePartition, newSeekSetup(10*time.Millisecond), oursAndFranz),
		newResourceScenario("seek-slow", onePartition, newSeekSetup(50*time.Millisecond), oursAndFranz),
		newResourceScenario("pause-resume-seek", newBacklog(1e5, 2), client.Setup{Task: client.Churn, Metered: true}, onlyOurs),
		{ // with enough partitions that full responses from all brokers would exceed the default MaxBufferedBytes
			name: "10-limited-brokers", section: resources, Workload: newBacklog(2e5, 16*brokerCount), onlyClients: oursAndFranz,
			Setup:   client.Setup{Task: client.TimedDrain, TimeLimit: fullDrainTimeLimit, Metered: true, BrokerBytesPerSecond: 4e6},
			cluster: clusterConfig{isFake: true, brokerCount: brokerCount},
		},
	})
}

func listReceivedBytesScenarios() (all []scenario) {
	add := func(name string, w load.Workload, setup client.Setup) {
		setup.Task, setup.TimeLimit, setup.Metered = client.TimedDrain, fullDrainTimeLimit, true
		all = append(all, newResourceScenario("received-"+w.Name+"-"+name, w, setup, onlyOurs, client.ReceivedRatio))
	}
	slowListener := newListenerSetup(client.ListenerSetup{Batched: true, HandlerTime: 100 * time.Millisecond})
	for _, w := range []load.Workload{newBacklog(resourceBacklogRecords/2, 12), newBacklog(resourceBacklogRecords, 400)} {
		add("poll", w, client.Setup{})
		add("poll-slow", w, client.Setup{RecordWorkTime: 10 * time.Microsecond})
		add("listener", w, newListenerSetup(client.ListenerSetup{}))
		add("listener-slow", w, slowListener)
	}
	// With smaller records, the listener pauses and resumes a partition more often for each fetch.
	add("listener-slow", load.Workload{Name: "300-bytes", Records: 4e5, ValueBytes: 300, Partitions: 12, BatchBytes: 64 * kib}, slowListener)
	return all
}

func listPeakRSSScenarios() (all []scenario) {
	add := func(name string, w load.Workload, setup client.Setup, clients []string) {
		setup.Task, setup.TimeLimit = client.TimedDrain, 3*time.Second
		all = append(all, newResourceScenario("rss-"+w.Name+"-"+name, w, setup, clients, client.PeakRSS))
	}
	// A poll loop reads at most about 500 MB/s, so that its buffers are full.
	const workTimePerByte = 2 * time.Nanosecond
	for _, partitionCount := range []int32{1, 12, 1000} {
		w := newBacklog(resourceBacklogRecords, partitionCount)
		add("poll", w, client.Setup{RecordWorkTime: workTimePerByte * time.Duration(w.ValueBytes)}, pollingClients)
		add("listener", w, newListenerSetup(client.ListenerSetup{}), onlyOurs)
		add("listener-slow", w, newListenerSetup(client.ListenerSetup{HandlerTime: 2 * time.Millisecond}), onlyOurs)
	}
	large := load.Workload{Name: "1-to-8-mb", Records: 120, MinValueBytes: 1e6, ValueBytes: 8e6, Partitions: 12}
	meanValueBytes := time.Duration(large.MinValueBytes+large.ValueBytes) / 2
	add("poll", large, client.Setup{RecordWorkTime: workTimePerByte * meanValueBytes}, pollingClients)
	return all
}

func newResourceScenario(name string, w load.Workload, setup client.Setup, clients []string, metrics ...client.Metric) scenario {
	return scenario{name: name, section: resources, Workload: w, Setup: setup, onlyClients: clients, comparedMetrics: metrics}
}

// newListenerSetup returns a listener in a group that keeps each partition's order.
func newListenerSetup(l client.ListenerSetup) client.Setup {
	l.Order = "partition"
	return client.Setup{Commit: client.Auto, Listener: &l}
}

func newSeekSetup(workTime time.Duration) client.Setup {
	return client.Setup{Task: client.Seek, Metered: true, PollRecords: 500, SeekWorkTime: workTime}
}
