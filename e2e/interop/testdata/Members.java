import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import java.util.function.Function;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Runs one KafkaConsumer for each connection to the loopback address that it prints, until its standard input ends.
 *
 * <p>The caller sends "TOPIC,TOPIC KEY=VALUE KEY=VALUE" to start the consumer, and "leave" to close it. It gets
 * "record TOPIC PARTITION OFFSET" for each record, and in the end "left" or an exception. With the key share.acknowledgement.mode,
 * the consumer is a KafkaShareConsumer.
 */
public class Members {
    public static void main(String[] args) throws IOException {
        var server = new ServerSocket(0, 0, InetAddress.getByName("127.0.0.1"));
        System.out.println("127.0.0.1:" + server.getLocalPort());
        runInBackground(() -> {
            while (true) {
                var socket = server.accept();
                runInBackground(() -> serve(socket));
            }
        });
        System.in.readAllBytes();
        System.exit(0);
    }

    static void serve(Socket socket) throws IOException {
        try (socket) {
            var in = new BufferedReader(new InputStreamReader(socket.getInputStream()));
            var out = new PrintWriter(socket.getOutputStream());
            try {
                consume(in, out);
                out.println("left");
            } catch (RuntimeException e) {
                e.printStackTrace();
                out.println(e);
            }
            out.flush();
        }
    }

    static void consume(BufferedReader in, PrintWriter out) throws IOException {
        var words = in.readLine().split(" ");
        var properties = new Properties();
        Arrays.stream(words).skip(1).map(word -> word.split("=", 2)).forEach(pair -> properties.put(pair[0], pair[1]));

        var topics = List.of(words[0].split(","));
        if (properties.containsKey("share.acknowledgement.mode")) {
            try (var consumer = new KafkaShareConsumer<>(properties, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
                consumer.subscribe(topics);
                pollUntilLeave(consumer::poll, in, out);
                consumer.commitSync();
            }
            return;
        }
        try (var consumer = new KafkaConsumer<>(properties, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(topics);
            pollUntilLeave(consumer::poll, in, out);
        }
    }

    static void pollUntilLeave(Function<Duration, ConsumerRecords<?, ?>> poll, BufferedReader in, PrintWriter out) throws IOException {
        while (!in.ready()) {
            for (var record : poll.apply(Duration.ofMillis(100))) {
                out.println("record " + record.topic() + " " + record.partition() + " " + record.offset());
            }
            out.flush();
        }
        in.readLine(); // closing a socket with unread input would reset it
    }

    interface Task {
        void run() throws IOException;
    }

    static void runInBackground(Task task) {
        new Thread(() -> {
            try {
                task.run();
            } catch (IOException e) {
                e.printStackTrace();
            }
        }).start();
    }
}
