package interop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// shareClient is one library's share consumer. Each accepts a poll's records by the next poll.
type shareClient struct {
	name string
	run  func(context.Context, memberConfig) error
}

func (c shareClient) String() string                                    { return c.name }
func (shareClient) modes() []mode                                       { return []mode{defaults} }
func (c shareClient) consume(ctx context.Context, m memberConfig) error { return c.run(ctx, m) }

var shareClients = []shareClient{{"kconsumer", consumeShareWithKconsumer}, {"java", consumeShareWithJava}, {"franz-go", consumeShareWithFranzGo}}

func consumeShareWithKconsumer(ctx context.Context, m memberConfig) (err error) {
	consumer, err := kconsumer.NewShareConsumer(kconsumer.Config{
		Brokers: m.brokers, GroupID: m.group, ClientID: m.clientID, FetchMaxWait: fetchMaxWait,
		Logger: slog.New(slog.NewTextHandler(m.log.Writer(), nil)).With("as", m.clientID),
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, consumer.Close()) }()
	if err := consumer.Subscribe(m.topics...); err != nil {
		return err
	}
	return pollUntilCanceled(ctx, consumer, m)
}

func consumeShareWithJava(ctx context.Context, m memberConfig) error {
	return sharedJVM.consume(ctx, m, []string{
		"bootstrap.servers=" + strings.Join(m.brokers, ","), "group.id=" + m.group, "client.id=" + m.clientID,
		"share.acknowledgement.mode=implicit", fmt.Sprint("fetch.max.wait.ms=", fetchMaxWait.Milliseconds()),
	})
}

func consumeShareWithFranzGo(ctx context.Context, m memberConfig) error {
	return pollWithFranzGo(ctx, m, []kgo.Opt{
		kgo.SeedBrokers(m.brokers...), kgo.ShareGroup(m.group), kgo.ClientID(m.clientID), kgo.ConsumeTopics(m.topics...),
		kgo.FetchMaxWait(fetchMaxWait),
	}, func(*kgo.Client, ...*kgo.Record) {})
}

func TestShareGroup_TenMembersOfThreeClientsShareOnePartition(t *testing.T) {
	const memberCount = 10
	t.Parallel()
	g := newGroupWithTopics(t, defaults, 1)
	g.cluster.SetGroupConfig(g.name, "share.auto.offset.reset=earliest")
	for i := range memberCount {
		g.join(shareClients[i%len(shareClients)])
	}
	g.waitUntil(func() error {
		groups, err := g.cluster.Admin.DescribeShareGroups(t.Context(), g.name)
		var assigned []string
		for _, m := range groups[g.name].Members {
			if m.Assignment.Lookup(g.topics[0], 0) {
				assigned = append(assigned, m.ClientID)
			}
		}
		if len(assigned) < memberCount {
			return errors.Join(fmt.Errorf("only %v are assigned the partition", assigned), err)
		}
		return nil
	})

	var records []record
	idleMembers := slices.Clone(g.members)
	g.waitUntil(func() error {
		written := g.mustProduce(10)
		records = append(records, written...)
		g.waitForDelivery(written)
		for _, r := range written {
			idleMembers = slices.DeleteFunc(idleMembers, func(clientID string) bool { return slices.Contains(g.deliveries.consumersOf(r), clientID) })
		}
		if len(idleMembers) > 0 {
			return fmt.Errorf("%v got none of %d records", idleMembers, len(records))
		}
		return nil
	})

	g.waitUntil(func() error {
		groups, err := g.cluster.Admin.DescribeShareGroupOffsets(t.Context(), g.name)
		if state, found := groups[g.name].Offsets.Lookup(g.topics[0], 0); !found || state.Lag != 0 {
			return errors.Join(fmt.Errorf("not every record is accepted: %+v", state), err)
		}
		return nil
	})
	for _, r := range records {
		assert.Len(t, g.deliveries.consumersOf(r), 1, r)
	}
}
