package properties

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/realkafka"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const metricPrefix = "org.apache.kafka.consumer."

func compileTelemetryPlugin(ctx context.Context, outputDirectory string) error {
	jars, err := realkafka.Newest.Fetch(ctx)
	if err != nil {
		return err
	}
	javac := exec.CommandContext(ctx, "javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none",
		"-cp", string(jars), "-d", outputDirectory, "testdata/TelemetryPrinter.java")
	if output, err := javac.CombinedOutput(); err != nil {
		return fmt.Errorf("javac: %w\n%s", err, output)
	}
	return nil
}

// setSubscription subscribes the broker to the metrics of clientID that have one of prefixes, and waits until it has applied that.
func setSubscription(t *testing.T, cluster *kafkatest.Cluster, clientID, prefixes string) {
	client := cluster.NewProducer(kgo.ClientID(clientID), kgo.DisableClientMetrics())
	alter := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeClientMetrics, ResourceName: clientID,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "metrics", Value: &prefixes}, {Name: "interval.ms", Value: new("100")}, {Name: "match", Value: new("client_id=" + clientID)},
		},
	}}}
	altered, err := alter.RequestWith(kafkatest.Context(t), client)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(altered.Resources[0].ErrorCode))

	kafkatest.WaitUntil(t, "the broker has the subscription", func() bool {
		response, err := kmsg.NewPtrGetTelemetrySubscriptionsRequest().RequestWith(kafkatest.Context(t), client)
		require.NoError(t, err)
		return slices.Equal(slices.Sorted(slices.Values(response.RequestedMetrics)), slices.Sorted(strings.SplitSeq(prefixes, ",")))
	})
}

// dataPoint is a line that TelemetryPrinter has printed.
type dataPoint struct {
	resource, name, attributes, kind string
	value                            float64
	time                             time.Time
}

// readDataPoints returns what the broker's plugin has decoded from one client, by metric name without metricPrefix.
func readDataPoints(t *testing.T, instanceID string) map[string][]dataPoint {
	points := map[string][]dataPoint{}
	for line := range strings.Lines(broker.Log()) {
		rest, isMatch := strings.CutPrefix(line, "TELEMETRY\t"+instanceID+"\t")
		rest, isComplete := strings.CutSuffix(rest, "\n")
		if !isMatch || !isComplete {
			continue
		}
		fields := strings.Split(rest, "\t")
		value, valueErr := strconv.ParseFloat(fields[4], 64)
		nanos, timeErr := strconv.ParseInt(fields[5], 10, 64)
		require.NoError(t, errors.Join(valueErr, timeErr))
		point := dataPoint{fields[0], strings.TrimPrefix(fields[1], metricPrefix), fields[2], fields[3], value, time.Unix(0, nanos)}
		points[point.name] = append(points[point.name], point)
	}
	return points
}

func sumValues(points []dataPoint) (sum float64) {
	for _, point := range points {
		sum += point.value
	}
	return sum
}

func TestTelemetry_BrokerPluginDecodesConsumerMetrics(t *testing.T) {
	cluster, topic := newTopic(t)
	config := loadConfig(t, readClientFile(t, "msk-scram")+"enable.metrics.push=true\nclient.rack=r1")
	config.ClientID = kafkatest.UniqueName("client")
	var log kafkatest.LogRecorder
	config.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	config.ApplicationMetrics = func() []kconsumer.Metric {
		return []kconsumer.Metric{{Name: "com.example.queue.size", Value: 2.5, Attributes: map[string]string{"queue": "invalid\xff"}}}
	}
	setSubscription(t, cluster, config.ClientID, "com.example.")
	start := time.Now()
	c := newSubscribedConsumer(t, config, topic)
	instanceID, err := c.ClientInstanceID(kafkatest.Context(t))
	require.NoError(t, err)
	kafkatest.WaitUntil(t, "the plugin has a push", func() bool { return len(readDataPoints(t, instanceID)) > 0 })
	require.Equal(t, []string{"com.example.queue.size"}, slices.Collect(maps.Keys(readDataPoints(t, instanceID))))

	setSubscription(t, cluster, config.ClientID, "*")
	kafkatest.PollRecords(t, c, 1)
	var points map[string][]dataPoint
	kafkatest.WaitUntil(t, "the plugin has the latencies and the record", func() bool {
		require.NoError(t, c.CommitOffsets(kafkatest.Context(t), kconsumer.Offset{Topic: topic, Offset: 1, Metadata: time.Now().String()}))
		points = readDataPoints(t, instanceID)
		return len(points["coordinator.commit.latency.max"]) > 0 && len(points["fetch.manager.fetch.latency.avg"]) > 0 &&
			sumValues(points["fetch.manager.records.consumed.total"]) > 0
	})

	records := points["fetch.manager.records.consumed.total"]
	last := records[len(records)-1]
	assert.Equal(t, 1.0, sumValues(records))
	assert.Equal(t, "AGGREGATION_TEMPORALITY_DELTA", last.kind)
	assert.Equal(t, "client_rack=r1,group_id="+config.GroupID+",group_member_id="+c.GroupMetadata().MemberID, last.resource)
	assert.WithinRange(t, last.time, start, time.Now())
	assert.Equal(t, "node_id=node-1", points["node.request.latency.max"][0].attributes)
	queueSize := points["com.example.queue.size"][0]
	assert.Equal(t, "GAUGE", queueSize.kind)
	assert.Equal(t, 2.5, queueSize.value)

	require.NoError(t, c.Close())
	for _, line := range log.Lines() {
		if strings.Contains(line, "terminating PushTelemetry") { // a busy broker may be too slow, but must not reject it
			assert.Contains(t, line, context.DeadlineExceeded.Error())
		}
	}
}

func TestTelemetry_BrokerPluginDecodesShareConsumerMetrics(t *testing.T) {
	cluster, topic := newTopic(t)
	values, err := kconsumer.ReadProperties(filepath.Join(clientFileDirectory, "msk-scram.properties"))
	require.NoError(t, err)
	group, clientID := kafkatest.UniqueName("group"), kafkatest.UniqueName("client")
	maps.Copy(values, kconsumer.Properties{
		"bootstrap.servers": listeners["SASL_SSL"], "group.id": group, "client.id": clientID, "share.acknowledgement.mode": "explicit",
	})
	config, err := kconsumer.FromProperties(values)
	require.NoError(t, err)
	cluster.SetGroupConfig(group, "share.auto.offset.reset=earliest")
	setSubscription(t, cluster, clientID, metricPrefix+"share.")
	c, err := kconsumer.NewShareConsumer(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	instanceID, err := c.ClientInstanceID(kafkatest.Context(t))
	require.NoError(t, err)
	require.NoError(t, c.Subscribe(topic))
	require.NoError(t, c.Acknowledge(kafkatest.PollRecords(t, c, 1)[0], kconsumer.AcknowledgeAccept))

	var points map[string][]dataPoint
	kafkatest.WaitUntil(t, "the plugin has the acknowledgement and the fetch", func() bool {
		points = readDataPoints(t, instanceID)
		return sumValues(points["share.fetch.manager.acknowledgements.send.total"]) > 0 && len(points["share.fetch.manager.fetch.latency.avg"]) > 0
	})
	assert.Equal(t, 1.0, sumValues(points["share.fetch.manager.records.consumed.total"]))
	assert.Positive(t, sumValues(points["share.poll.idle.ratio.avg"]))
	assert.Positive(t, sumValues(points["share.coordinator.rebalance.total"]))
	assert.NotContains(t, points, "connection.count", "it is not subscribed to")
}
