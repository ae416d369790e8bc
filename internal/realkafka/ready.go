package realkafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	startTimeout  = 2 * time.Minute
	probeInterval = 100 * time.Millisecond
)

// probe sends a request through a client with a single seed broker, and returns an error until the cluster is ready.
type probe func(context.Context, *kgo.Client) error

// WaitReady waits until a broker serves clients and lists itself as live. Its replicas may still be catching up.
func (n *Node) WaitReady(ctx context.Context) error {
	return n.waitForProbe(ctx, func(ctx context.Context, client *kgo.Client) error {
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(metadata.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == n.ID }) {
			return fmt.Errorf("broker %d is not live", n.ID)
		}
		return nil
	})
}

// waitForProbe retries ready until it succeeds, the node exits, startTimeout elapses or ctx is cancelled.
func (n *Node) waitForProbe(ctx context.Context, ready probe) error {
	startCtx, cancel := context.WithTimeout(n.process.exited, startTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()

	err := n.retryProbe(startCtx, ready)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("broker %d failed to start: %w\nBroker log:\n%s", n.ID, err, n.Log())
}

func (n *Node) retryProbe(ctx context.Context, ready probe) error {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(n.Addr),
		kgo.Dialer(n.cluster.config.Network.Dial),
		kgo.RetryBackoffFn(func(int) time.Duration { return probeInterval }),
	)
	if err != nil {
		return err
	}
	defer client.Close()

	for {
		err := ready(ctx, client)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (last probe: %w)", context.Cause(ctx), err)
		case <-time.After(probeInterval):
		}
	}
}

// probeGroups succeeds once any group can be served: the offsets topic is created and loaded on first use. It reads the
// commits of one group on each of its partitions, as Java hashes consecutive digits to consecutive numbers.
func probeGroups(ctx context.Context, client *kgo.Client) error {
	for digit := range offsetsPartitions {
		if _, err := kadm.NewClient(client).FetchOffsets(ctx, strconv.Itoa(digit)); err != nil {
			return err
		}
	}
	return nil
}
