package realkafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
)

// controllerID is the id of a separate controller, and of ZooKeeper. Brokers count from 1.
const controllerID = 0

// Cluster is a running Kafka cluster.
type Cluster struct {
	// Brokers are in the order of their ids.
	Brokers []*Node
	// Classpath holds the newest release's jars, for Java clients and tools, whatever the brokers run.
	Classpath Classpath

	config   Config
	jars     Classpath
	jvmFlags []string // in addition to those of the Tuning
	dir      string
	nodes    []*Node // the brokers, after the separate controller or ZooKeeper if there is one
	ports    portAllocator
}

// Start downloads Kafka unless it is cached, starts an empty cluster and waits until it serves consumer groups. ctx bounds
// only the startup: the caller must call [Cluster.Stop]. If a node fails to start, the error includes its log.
func Start(ctx context.Context, config Config) (_ *Cluster, err error) {
	if _, err := exec.LookPath("java"); err != nil {
		return nil, fmt.Errorf("install Java 25: %w", err)
	}
	config.Brokers = max(config.Brokers, 1)
	c := &Cluster{config: config}
	c.Classpath, err = Newest.Fetch(ctx)
	if err != nil {
		return nil, err
	}
	c.jars, err = config.Release.Fetch(ctx)
	if err != nil {
		return nil, err
	}
	if config.Release == Newest && config.Tuning == ForTests {
		archive, err := getClassArchive(ctx, c.jars)
		if err != nil {
			return nil, err
		}
		c.jvmFlags = []string{"-XX:SharedArchiveFile=" + archive}
	}
	if err := c.start(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// Addrs returns the host:port of each broker's PLAINTEXT listener.
func (c *Cluster) Addrs() (addrs []string) {
	for _, broker := range c.Brokers {
		addrs = append(addrs, broker.Addr)
	}
	return addrs
}

// Broker returns the broker with an id, as Kafka's metadata gives it.
func (c *Cluster) Broker(id int32) *Node { return c.Brokers[id-1] }

// Stop kills every node, waits for it to exit, and removes its data. The data is discarded, so a controlled shutdown is
// unnecessary.
func (c *Cluster) Stop() error {
	for _, node := range c.nodes {
		node.Kill()
	}
	return os.RemoveAll(c.dir)
}

// start creates the cluster's directory and nodes, and waits until they are ready. If it fails, it leaves nothing behind.
func (c *Cluster) start(ctx context.Context) (err error) {
	c.dir, err = os.MkdirTemp("", "realkafka-")
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Stop())
		}
	}()
	if err := c.allocateNodes(); err != nil {
		return err
	}
	if err := c.launch(ctx); err != nil {
		return err
	}
	for _, broker := range c.Brokers {
		if err := broker.WaitReady(ctx); err != nil {
			return err
		}
	}
	return c.Brokers[0].waitForProbe(ctx, probeGroups)
}

// allocateNodes creates the nodes, and assigns their roles and listener addresses.
func (c *Cluster) allocateNodes() error {
	brokerListeners := append([]string{plaintext}, c.config.Listeners...)
	switch {
	case c.config.Release == Oldest:
		c.addNode(controllerID, zooKeeper)
	case c.config.SeparateController:
		c.addNode(controllerID, controller)
	default:
		brokerListeners = append(brokerListeners, controller)
	}
	for id := range int32(c.config.Brokers) {
		c.Brokers = append(c.Brokers, c.addNode(id+1, brokerListeners...))
	}
	return c.ports.release()
}

func (c *Cluster) addNode(id int32, listeners ...string) *Node {
	node := &Node{ID: id, Listeners: map[string]string{}, cluster: c, dir: filepath.Join(c.dir, strconv.Itoa(int(id)))}
	for _, name := range listeners {
		node.Listeners[name] = c.ports.reserve(cmp.Or(c.config.Network.Host, loopbackHost))
	}
	node.Addr = node.Listeners[plaintext]
	c.nodes = append(c.nodes, node)
	return node
}

// launch initializes and starts all nodes concurrently.
func (c *Cluster) launch(ctx context.Context) error {
	errs := make([]error, len(c.nodes))
	var launches sync.WaitGroup
	for i, node := range c.nodes {
		launches.Go(func() {
			errs[i] = node.initStorage(ctx)
			if errs[i] == nil {
				errs[i] = node.Launch()
			}
		})
	}
	launches.Wait()
	return errors.Join(errs...)
}
