package kconsumer_test

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// startShareGroupAtEarliest sets a group config, as kafka-configs.sh does.
func startShareGroupAtEarliest(brokers []string, group string) {
	admin, err := kgo.NewClient(kgo.SeedBrokers(brokers...))
	check(err)
	defer admin.Close()
	request := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}}
	_, err = request.RequestWith(context.Background(), admin)
	check(err)
}

// A work queue. Each Poll accepts the previous one's records, except for those that were released or rejected.
func ExampleShareConsumer() {
	brokers, stop := startCluster("tea", "", "jam")
	defer stop()
	startShareGroupAtEarliest(brokers, "packing")

	c, err := kconsumer.NewShareConsumer(kconsumer.Config{Brokers: brokers, GroupID: "packing"})
	check(err)
	defer func() { check(c.Close()) }()
	check(c.Subscribe("orders"))

	ctx := context.Background()
	for packedCount := 0; packedCount < 2; { // a service would run until a signal
		records, err := c.Poll(ctx)
		check(err)
		for r := range records.All() {
			switch {
			case len(r.Value) == 0:
				fmt.Println("rejected offset", r.Offset)
				check(c.Acknowledge(r, kconsumer.AcknowledgeReject))
			case string(r.Value) == "jam" && r.DeliveryCount == 1: // a failure that a retry can fix
				check(c.Acknowledge(r, kconsumer.AcknowledgeRelease))
			default:
				fmt.Printf("packed %s at delivery %d\n", r.Value, r.DeliveryCount)
				packedCount++
			}
		}
	}
	check(c.CommitSync(ctx)) // Close would release the last poll's records
	// Output:
	// packed tea at delivery 1
	// rejected offset 1
	// packed jam at delivery 2
}
