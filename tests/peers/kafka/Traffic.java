import java.io.File;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Traffic BROKERS TOPIC REPLICAS FIRST END [FILE]: creates the topic unless REPLICAS is 0, produces
 * the numbers from FIRST to END, and consumes the topic until it has all from 0 to END. With FILE, it
 * then says "flowing", and produces and consumes one more at a time until that file exists.
 */
public class Traffic {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0], "group.id", "from-" + arguments[3] + arguments[1], "auto.offset.reset", "earliest");
        String topic = arguments[1];
        short replicas = Short.parseShort(arguments[2]);
        int end = Integer.parseInt(arguments[4]);
        if (replicas > 0) {
            try (var admin = Admin.create(settings)) {
                admin.createTopics(List.of(new NewTopic(topic, 4, replicas))).all().get();
            }
        }
        var seen = new TreeSet<Integer>();
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
                var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            for (int n = Integer.parseInt(arguments[3]); ; end++) {
                for (; n < end; n++) {
                    producer.send(new ProducerRecord<>(topic, "key" + n, "" + n)).get();
                }
                while (seen.size() < end) {
                    consumer.poll(Duration.ofMillis(200)).forEach(record -> seen.add(Integer.parseInt(record.value())));
                }
                if (arguments.length < 6 || new File(arguments[5]).exists()) {
                    break;
                }
                System.out.println("flowing");
                Thread.sleep(20);
            }
        }
        System.out.println(seen.first() + " " + seen.last());
    }
}
