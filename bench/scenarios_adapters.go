package main

import (
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
)

// adapterPairs holds each adapter, and the client that it replaces.
var adapterPairs = [][]string{{"saramacompat", "sarama"}, {"kafkagocompat", "kafka-go"}, {"watermill", "watermill-kafka"}}

// listLoopbackAdapterScenarios returns drains of small records, in a group and with assigned partitions.
func listLoopbackAdapterScenarios() []scenario {
	inGroup := newDrainScenario(adapters, smallSubset)
	assigned := inGroup
	inGroup.Commit = client.Auto
	assigned.name += "-assigned"
	return slices.Concat(listAdapterScenarios(inGroup), listAdapterScenarios(assigned))
}

// listAdapterScenarios returns a copy of base for each of adapterPairs, in which only its two clients run.
func listAdapterScenarios(base scenario) (all []scenario) {
	for _, pair := range adapterPairs {
		s := base
		s.name, s.onlyClients = pair[0]+"-"+base.name, pair
		if pair[0] == "watermill" && !s.hasLink() {
			s.Workload = s.Scaled(1.0 / 6) // its acknowledgment of each message is several times as slow
		}
		all = append(all, s)
	}
	return all
}
