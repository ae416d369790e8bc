package main

import (
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
)

// defaultShareProperties undo the test broker's short intervals, which would shorten the time to the first record.
var defaultShareProperties = []string{
	"group.share.heartbeat.interval.ms=5000", "group.share.assignment.interval.ms=1000", "group.share.min.heartbeat.interval.ms=200",
}

// listShareScenarios returns the drain of a new share group, and the time to its first record.
func listShareScenarios() []scenario {
	drain := scenario{
		name: "share-drain", section: shareGroups, Workload: small.Scaled(1.0 / 8), cluster: clusterConfig{hasShareDefaults: true},
		Setup:        client.Setup{Task: client.ShareDrain, Commit: client.Share},
		groupConfigs: map[string]string{"share.auto.offset.reset": "earliest"},
	}
	start := drain
	start.name, start.Task = "share-start", client.Start
	for _, c := range client.All {
		if c.IsShare {
			drain.onlyClients = append(drain.onlyClients, c.Name)
		}
		if c.IsShare && c.ShareFetchRecords <= client.DefaultShareFetchRecords {
			start.onlyClients = append(start.onlyClients, c.Name)
		}
	}
	// The drain does not count the wait for an assignment, so a short one only saves time.
	drain.groupConfigs = map[string]string{"share.auto.offset.reset": "earliest", "share.heartbeat.interval.ms": "500", "share.assignment.interval.ms": "0"}
	return []scenario{drain, start}
}
