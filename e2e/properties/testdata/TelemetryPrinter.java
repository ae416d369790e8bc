import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.kafka.common.metrics.KafkaMetric;
import org.apache.kafka.common.metrics.MetricsReporter;
import org.apache.kafka.server.telemetry.ClientTelemetryExporter;
import org.apache.kafka.server.telemetry.ClientTelemetryExporterProvider;
import org.apache.kafka.server.telemetry.ClientTelemetryPayload;
import org.apache.kafka.shaded.com.google.protobuf.InvalidProtocolBufferException;
import org.apache.kafka.shaded.io.opentelemetry.proto.common.v1.KeyValue;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.MetricsData;

/** A broker plugin that decodes client telemetry with OpenTelemetry's classes, and prints one line for each data point. */
public class TelemetryPrinter implements MetricsReporter, ClientTelemetryExporterProvider {
    @Override
    public ClientTelemetryExporter clientTelemetryExporter() {
        return (_, payload) -> System.out.print(formatPayload(payload));
    }

    private static String formatPayload(ClientTelemetryPayload payload) {
        var lines = new StringBuilder();
        for (var resourceMetrics : parseMetrics(payload.data()).getResourceMetricsList()) {
            var resource = formatAttributes(resourceMetrics.getResource().getAttributesList());
            for (var scopeMetrics : resourceMetrics.getScopeMetricsList()) {
                for (var metric : scopeMetrics.getMetricsList()) {
                    var kind = metric.getSum().getIsMonotonic() ? metric.getSum().getAggregationTemporality().name() : "GAUGE";
                    for (var point : metric.hasSum() ? metric.getSum().getDataPointsList() : metric.getGauge().getDataPointsList()) {
                        lines.append(String.join("\t", "TELEMETRY", payload.clientInstanceId().toString(),
                                resource, metric.getName(), formatAttributes(point.getAttributesList()),
                                kind, String.valueOf(point.getAsDouble()), String.valueOf(point.getTimeUnixNano()))).append('\n');
                    }
                }
            }
        }
        return lines.toString();
    }

    private static MetricsData parseMetrics(ByteBuffer data) {
        try {
            return MetricsData.parseFrom(data);
        } catch (InvalidProtocolBufferException e) {
            throw new IllegalArgumentException(e);
        }
    }

    private static String formatAttributes(List<KeyValue> attributes) {
        return attributes.stream().map(a -> a.getKey() + "=" + a.getValue().getStringValue()).collect(Collectors.joining(","));
    }

    @Override public void configure(Map<String, ?> configs) {}
    @Override public void init(List<KafkaMetric> metrics) {}
    @Override public void metricChange(KafkaMetric metric) {}
    @Override public void metricRemoval(KafkaMetric metric) {}
    @Override public void close() {}
}
