package production

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// runCommand runs the kconsume at binaryPath as u, requires exit status 0, and returns its standard output.
func runCommand(f *kafkatest.Fixture, binaryPath string, u user, args ...string) string {
	f.T.Helper()
	command := exec.CommandContext(kafkatest.Context(f.T), binaryPath, append(args,
		"-b", saslAddress, "-Xsecurity.protocol=SASL_PLAINTEXT", "-Xsasl.mechanism=PLAIN",
		"-Xsasl.username="+string(u), "-Xsasl.password="+password, "-Xdefault.api.timeout.ms=45000")...)
	command.Stderr = f.T.Output()
	output, err := command.Output()
	require.NoError(f.T, err)
	return string(output)
}

func TestKconsume_PrintsRecordsAndLag(t *testing.T) {
	kafkatest.ConnectReal(t) // skips before the build
	binaryPath := filepath.Join(t.TempDir(), "kconsume")
	output, err := exec.Command("go", "build", "-buildvcs=false", "-o", binaryPath, "../../cmd/kconsume").CombinedOutput()
	require.NoError(t, err, "%s", output)

	runUnderProtocols(t, []kafkatest.Protocol{kafkatest.Classic, kafkatest.KIP848}, func(t *testing.T, f *kafkatest.Fixture) {
		topic := f.Topic
		f.ProduceSequence(topic, 3, 0)
		protocolFlag := "-Xgroup.protocol=classic"
		if f.Protocol == kafkatest.KIP848 {
			protocolFlag = "-Xgroup.protocol=consumer"
		}

		assert.Equal(t, "0\n1\n2\n", runCommand(f, binaryPath, alice, "-t", topic, "--from-beginning", "-e"))
		assert.Equal(t, "2\n", runCommand(f, binaryPath, alice, "--pattern", topic+".*", "-o", "-1", "-e"))
		assert.Equal(t, "0\n", runCommand(f, binaryPath, alice, "-t", topic, "-g", f.Group, protocolFlag, "--from-beginning", "-c", "1"))

		grant(f, bob, kadm.OpDescribe, kadm.NewACLs().Groups(f.Group))
		grantTopicDescribe(f, bob, topic)
		for _, u := range []user{alice, bob} {
			assert.Contains(t, runCommand(f, binaryPath, u, "lag", "-g", f.Group), "Total lag: 2\n")
		}
	})
}
