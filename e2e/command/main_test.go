package command

import (
	"bufio"
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// binaryPath is the path of the built command.
var binaryPath string

func TestMain(m *testing.M) {
	if os.Getenv("KAFKA_BROKERS") == "" {
		m.Run() // every test skips
	} else if err := runWithBinary(m); err != nil {
		log.Fatal(err)
	}
}

func runWithBinary(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "kconsume-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	binaryPath = filepath.Join(dir, "kconsume")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", binaryPath, "../../cmd/kconsume")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return err
	}
	m.Run()
	return nil
}

// commandRunner runs the built command against a cluster.
type commandRunner struct {
	*kafkatest.Cluster
	t               *testing.T
	connectionFlags []string // the flags that connect to the cluster
}

func newCommandRunner(t *testing.T) commandRunner {
	t.Parallel()
	return newRunnerOnCluster(t, kafkatest.ConnectReal(t))
}

func newRunnerOnCluster(t *testing.T, cluster *kafkatest.Cluster) commandRunner {
	return commandRunner{cluster, t, []string{"-b", strings.Join(cluster.Brokers, ",")}}
}

// runPerGroupProtocol runs test for each value of group.protocol, with a new group and a new topic of partitionCount partitions.
func runPerGroupProtocol(t *testing.T, partitionCount int, test func(t *testing.T, runner commandRunner, topic, group, protocol string)) {
	matrix := kafkatest.Matrix{Real: true, Protocols: kafkatest.GroupProtocols(), PartitionCount: partitionCount}
	matrix.Run(t, func(t *testing.T, f *kafkatest.Fixture) {
		protocol := f.Protocol.Apply(kconsumer.Config{GroupProtocol: kconsumer.ProtocolClassic}).GroupProtocol
		test(t, newRunnerOnCluster(t, f.Cluster), f.Topic, f.Group, protocol.String())
	})
}

func (runner commandRunner) newCommand(args ...string) *exec.Cmd {
	const timeoutFlag = "-Xdefault.api.timeout.ms=45000" // tolerates a slow machine
	command := exec.CommandContext(kafkatest.Context(runner.t), binaryPath, slices.Concat(args, runner.connectionFlags, []string{timeoutFlag})...)
	command.Stderr = runner.t.Output()
	return command
}

// runForOutput runs the command, requires exit status 0, and returns its stdout.
func (runner commandRunner) runForOutput(args ...string) string {
	runner.t.Helper()
	output, err := runner.newCommand(args...).Output()
	require.NoError(runner.t, err)
	return string(output)
}

func (runner commandRunner) runForLines(args ...string) []string {
	runner.t.Helper()
	return strings.Fields(runner.runForOutput(args...))
}

// runExpectingFailure runs the command, requires exit status 1, and returns its stderr.
func (runner commandRunner) runExpectingFailure(command *exec.Cmd) string {
	runner.t.Helper()
	var stderr strings.Builder
	command.Stderr = &stderr
	require.Error(runner.t, command.Run())
	require.Equal(runner.t, 1, command.ProcessState.ExitCode(), stderr.String())
	return stderr.String()
}

// start runs the command in the background. stop sends SIGINT and expects exit status 0.
func (runner commandRunner) start(args ...string) (lines *bufio.Scanner, stop func()) {
	command := runner.newCommand(args...)
	stdout, err := command.StdoutPipe()
	require.NoError(runner.t, err)
	require.NoError(runner.t, command.Start())
	stop = sync.OnceFunc(func() {
		assert.NoError(runner.t, command.Process.Signal(os.Interrupt))
		assert.NoError(runner.t, command.Wait())
	})
	return bufio.NewScanner(stdout), stop
}
