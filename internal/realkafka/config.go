package realkafka

import (
	"context"
	"net"
)

// Config describes a cluster. The zero value is one broker of the newest release, which is its own controller.
type Config struct {
	Release Release
	Tuning  Tuning
	// Brokers is the number of brokers, 1 by default. Broker n has the id n and the rack "rn", counting from 1.
	// Topics have up to three replicas by default, of which a majority must be in sync.
	Brokers int
	// ClusterID is the ID of a KRaft cluster: 16 bytes in base64. By default, all such clusters have the same one.
	ClusterID string
	// SeparateController runs one controller as a process of its own. Otherwise each broker is also a controller, and
	// no leader is elected while half of them are down.
	SeparateController bool
	// Listeners are security protocols, such as "SSL" or "SASL_SSL", that each broker serves beside PLAINTEXT. Each
	// listener is named after its protocol.
	Listeners []string
	// Properties are "key=value" lines for every broker and controller. They override this package's own.
	Properties []string
	// PluginDirectory, if set, is a directory of Java classes that is added to each node's class path.
	PluginDirectory string
	// FormatArgs are further arguments of the command that formats a KRaft node's storage, such as "--add-scram".
	FormatArgs []string
	// Network is where the nodes listen. The zero value is loopback.
	Network Network
}

// Network describes a network namespace that holds only this cluster.
type Network struct {
	// Host is the IP address of every listener, 127.0.0.1 by default.
	Host string
	// CommandPrefix precedes each node's command line, such as {"nsenter", "--net=FILE"}. It must exec the rest of the
	// line, so that signals reach the node.
	CommandPrefix []string
	// Dial connects this process to a node, for the readiness probes. If nil, they use a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Tuning selects a node's JVM flags.
type Tuning int

const (
	// ForTests minimizes startup time and heap size.
	ForTests Tuning = iota
	// ForBenchmarks enables the optimising compiler and a larger heap, so that the broker is not the bottleneck.
	ForBenchmarks
)

func (t Tuning) jvmFlags() []string {
	if t == ForBenchmarks {
		return []string{"-Xms1g", "-Xmx1g"}
	}
	return []string{"-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}
}
