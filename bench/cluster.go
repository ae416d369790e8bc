package main

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/link"
	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
	"github.com/kafkaconsumer/kafka-consumer/internal/realkafka"
)

// The addresses at the two ends of a link. They exist only in the benchmark's network namespaces.
const (
	brokerHost = "10.201.0.1"
	clientHost = "10.201.0.2"
)

// clusterConfig describes a cluster. The zero value is one broker on loopback, with Kafka's default network settings.
type clusterConfig struct {
	brokerCount        int  // 0 means 1
	hasTLS             bool // beside plain text
	hasAutotunedBuffer bool // socket.send.buffer.bytes is -1
	hasShareDefaults   bool // share groups have Kafka's default intervals
	isIsolated         bool // in a network namespace of its own
	isFake             bool // kfake in this process, where each broker leads the same number of partitions
}

// A cluster is a running cluster and the topics that have been seeded on it.
type cluster struct {
	config              clusterConfig
	brokers, tlsBrokers []string
	caFile              string          // see client.Job
	namespace           *link.Namespace // nil on loopback
	fake                *kfake.Cluster  // nil for real Kafka
	seeder              *load.Seeder
	datasets            map[load.Workload]load.Dataset
	cleanups
}

// cleanups release resources, in the reverse order of their addition.
type cleanups []func() error

func (c *cleanups) addCleanup(cleanup func() error) { *c = append(*c, cleanup) }

func (c cleanups) close() (err error) {
	for _, cleanup := range slices.Backward(c) {
		err = errors.Join(err, cleanup())
	}
	return err
}

// startCluster starts a cluster that the caller must close. For the zero config it uses defaultBrokers, if there are any.
func startCluster(ctx context.Context, config clusterConfig, defaultBrokers []string) (_ *cluster, err error) {
	c := &cluster{config: config, datasets: make(map[load.Workload]load.Dataset)}
	switch {
	case config == clusterConfig{} && defaultBrokers != nil:
		c.brokers = defaultBrokers
	case config.isFake:
		err = c.startFake()
	default:
		err = c.startKafka(ctx)
	}
	var options []kgo.Opt
	if c.namespace != nil {
		options = append(options, kgo.Dialer(c.namespace.Dial))
	}
	if err == nil {
		c.seeder, err = load.NewSeeder(c.brokers, options...)
	}
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	c.addCleanup(func() error { c.seeder.Close(); return nil })
	return c, nil
}

func (c *cluster) startFake() (err error) {
	c.fake, err = kfake.NewCluster(kfake.NumBrokers(c.config.brokerCount))
	if err != nil {
		return err
	}
	c.addCleanup(func() error { c.fake.Close(); return nil })
	c.brokers = c.fake.ListenAddrs()
	return nil
}

func (c *cluster) startKafka(ctx context.Context) (err error) {
	const tlsListener = "SSL"
	config := realkafka.Config{Tuning: realkafka.ForBenchmarks, Brokers: c.config.brokerCount}
	if c.config.hasAutotunedBuffer {
		config.Properties = append(config.Properties, "socket.send.buffer.bytes=-1")
	}
	if c.config.hasShareDefaults {
		config.Properties = append(config.Properties, defaultShareProperties...)
	}
	if c.config.hasTLS {
		directory, err := os.MkdirTemp("", "bench-keys-")
		if err != nil {
			return err
		}
		c.addCleanup(func() error { return os.RemoveAll(directory) })
		keystore := filepath.Join(directory, "broker.pem")
		c.caFile = filepath.Join(directory, "authority.pem")
		if err := writeKeyAndCertificate(keystore, c.caFile); err != nil {
			return err
		}
		config.Listeners = []string{tlsListener}
		config.Properties = append(config.Properties, "ssl.keystore.type=PEM", "ssl.keystore.location="+keystore)
	}
	if c.config.isIsolated {
		c.namespace, err = link.NewNamespace(brokerHost)
		if err != nil {
			return err
		}
		c.addCleanup(c.namespace.Close)
		config.Network = realkafka.Network{Host: brokerHost, CommandPrefix: c.namespace.CommandPrefix(), Dial: c.namespace.Dial}
	}
	log.Printf("starting Apache Kafka %s", config.Release)
	kafka, err := realkafka.Start(ctx, config)
	if err != nil {
		return err
	}
	c.addCleanup(kafka.Stop)
	c.brokers, c.tlsBrokers = kafka.Addrs(), []string{kafka.Brokers[0].Listeners[tlsListener]}
	return nil
}

// ensureSeeded seeds and verifies w the first time that it is requested.
func (c *cluster) ensureSeeded(ctx context.Context, w load.Workload) (load.Dataset, error) {
	if dataset, ok := c.datasets[w]; ok {
		return dataset, nil
	}
	dataset, err := c.seeder.EnsureSeeded(ctx, w)
	for partition := int32(0); c.fake != nil && err == nil && partition < w.Partitions; partition++ {
		err = c.fake.MoveTopicPartition(w.Topics()[0], partition, partition%int32(c.config.brokerCount))
	}
	if err != nil {
		return load.Dataset{}, err
	}
	syscall.Sync() // or the kernel's write-back would compete with the first round
	c.datasets[w] = dataset
	return dataset, nil
}

func (c *cluster) removeTopics(ctx context.Context, w load.Workload) error {
	delete(c.datasets, w)
	return c.seeder.Remove(ctx, w)
}

// connect joins the isolated cluster to the namespace of the clients, until disconnect is called. If fetchDelay is positive,
// the link leads to a proxy instead, in a namespace that has the brokers' address.
func (c *cluster) connect(clients *link.Namespace, config link.Config, fetchDelay time.Duration) (disconnect func() error, err error) {
	var opened cleanups
	defer func() {
		if err != nil {
			err = errors.Join(err, opened.close())
		}
	}()
	servers := c.namespace
	if fetchDelay > 0 {
		servers, err = link.NewNamespace(brokerHost)
		if err != nil {
			return nil, err
		}
		opened.addCleanup(servers.Close)
		for _, address := range c.brokers {
			listener, err := servers.Listen(address)
			if err != nil {
				return nil, err
			}
			proxy := fetchDelayProxy{delay: fetchDelay, brokerAddress: address, dial: c.namespace.Dial}
			opened.addCleanup(proxy.start(listener))
		}
	}
	connection, err := link.Connect(servers, clients, config)
	if err != nil {
		return nil, err
	}
	opened.addCleanup(connection.Close)
	return opened.close, nil
}
