package realkafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	// clusterID may be any 16 bytes in base64: these spell "kafka-consumer-1".
	clusterID = "a2Fma2EtY29uc3VtZXItMQ"

	propertiesFile = "server.properties"
	logFile        = "server.log"
)

// Node is one process of a cluster. It keeps its data and addresses from one run to the next. Different nodes may be
// used from different goroutines.
type Node struct {
	ID int32
	// Addr is the host:port of a broker's PLAINTEXT listener.
	Addr string
	// Listeners holds the host:port of each listener, by its name.
	Listeners map[string]string

	cluster *Cluster
	dir     string
	process *process // the latest run
}

// Kill sends SIGKILL to the node, even if it is frozen, and waits for it to exit. It is a no-op if the node is not running.
func (n *Node) Kill() {
	if n.process != nil {
		n.process.kill()
	}
}

// Shutdown starts a controlled shutdown with SIGTERM, and waits for the node to exit. Call Thaw first on a frozen node.
func (n *Node) Shutdown(ctx context.Context) error {
	if err := n.process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-n.process.exited.Done():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Restart starts a stopped broker, and waits until it has rejoined the cluster. That requires a controller quorum: to
// restart several brokers that form the quorum, call [Node.Launch] on all of them first.
func (n *Node) Restart(ctx context.Context) error {
	if err := n.Launch(); err != nil {
		return err
	}
	return n.WaitReady(ctx)
}

// Launch starts a stopped node, and does not wait until it is ready.
func (n *Node) Launch() error {
	if n.process != nil && n.process.exited.Err() == nil {
		return fmt.Errorf("node %d is already running", n.ID)
	}
	log, err := os.OpenFile(filepath.Join(n.dir, logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // the process writes through its own descriptor

	mainClass := "kafka.Kafka"
	if n.hasListener(zooKeeper) {
		mainClass = "org.apache.zookeeper.server.ZooKeeperServerMain"
	}
	server := n.newJavaCommand(context.Background(), n.cluster.config.Tuning, mainClass, propertiesFile)
	server.Stdout, server.Stderr = log, log
	started, err := startProcess(server)
	if err != nil {
		return fmt.Errorf("start node %d: %w", n.ID, err)
	}
	n.process = started
	return nil
}

// Log returns what the node has logged in all of its runs.
func (n *Node) Log() string {
	log, err := os.ReadFile(filepath.Join(n.dir, logFile))
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func (n *Node) hasListener(name string) bool { return n.Listeners[name] != "" }

// initStorage writes the node's configuration and, in KRaft mode, its empty metadata log.
func (n *Node) initStorage(ctx context.Context) error {
	properties := []byte(strings.Join(n.properties(), "\n") + "\n")
	if err := errors.Join(os.Mkdir(n.dir, 0o755), os.WriteFile(filepath.Join(n.dir, propertiesFile), properties, 0o644)); err != nil {
		return err
	}
	if n.cluster.config.Release == Oldest {
		return nil
	}
	args := append([]string{"format", "-t", cmp.Or(n.cluster.config.ClusterID, clusterID), "-c", propertiesFile}, n.cluster.config.FormatArgs...)
	if log, err := n.newJavaCommand(ctx, ForTests, "kafka.tools.StorageTool", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("format the storage of node %d: %w\n%s", n.ID, err, log)
	}
	return nil
}

// newJavaCommand prepares a JVM that runs mainClass in the node's directory.
func (n *Node) newJavaCommand(ctx context.Context, tuning Tuning, mainClass string, args ...string) *exec.Cmd {
	classpath := string(n.cluster.jars)
	if directory := n.cluster.config.PluginDirectory; directory != "" { // last, or the class archive would not apply
		classpath += string(os.PathListSeparator) + directory
	}
	line := slices.Concat(
		n.cluster.config.Network.CommandPrefix, []string{"java"}, tuning.jvmFlags(), n.cluster.jvmFlags,
		[]string{"-cp", classpath, mainClass}, args,
	)
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Dir = n.dir
	return cmd
}
