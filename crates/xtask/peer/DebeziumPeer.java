import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConnectionFactory;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Binary;
import io.debezium.engine.format.Json;
import io.debezium.engine.format.KeyValueHeaderChangeEventFormat;
import io.debezium.engine.format.SerializationFormat;
import io.debezium.engine.format.SimpleString;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.TimeoutException;

/**
 * Debezium's own engine, connector, outbox router and converters, one engine for each Debezium Server
 * properties file. It publishes as that server's RabbitMQ sink does: one channel, a whole batch, a
 * wait for its confirms, then the offsets. It listens on no port, and its broker is on loopback.
 * With the sink type "discard" it publishes nothing, and prints how many events it has had.
 */
public final class DebeziumPeer implements DebeziumEngine.ChangeConsumer<ChangeEvent<Object, Object>> {
    private static final String ENGINE = "io.debezium.embedded.async.ConvertingAsyncEngineBuilderFactory";
    private static final long CONFIRM_TIMEOUT_MS = 30_000;

    private final Properties file = new Properties();
    private final Channel channel;
    private final String exchange;
    private final String routingKey;
    private final String routingKeySource;
    private final String nullBody;
    private final int deliveryMode;
    private long discarded;

    private DebeziumPeer(Path path) throws Exception {
        try (var reader = Files.newBufferedReader(path)) {
            file.load(reader);
        }
        channel = "discard".equals(file.getProperty("debezium.sink.type")) ? null : openChannel();
        exchange = sinkOption("exchange", "");
        routingKey = sinkOption("routingKey", "");
        routingKeySource = sinkOption("routingKey.source", "static");
        nullBody = sinkOption("null.value", "default");
        deliveryMode = Integer.parseInt(sinkOption("deliveryMode", "2"));
    }

    public static void main(String[] paths) throws Exception {
        for (var path : paths) {
            var peer = new DebeziumPeer(Path.of(path));
            new Thread(peer::run).start();
        }
    }

    private Channel openChannel() throws Exception {
        var factory = new ConnectionFactory();
        factory.setHost("127.0.0.1");
        factory.setPort(Integer.parseInt(sinkOption("connection.port", "")));
        if (Boolean.parseBoolean(sinkOption("connection.ssl.enabled", "false"))) {
            // This trusts any certificate, which takes nothing from the cost of encryption.
            factory.useSslProtocol("TLSv1.3");
        }
        var opened = factory.newConnection().createChannel();
        opened.confirmSelect();
        return opened;
    }

    private void run() {
        try {
            var formats = KeyValueHeaderChangeEventFormat.of(format("key"), format("value"), Json.class);
            DebeziumEngine.create(formats, ENGINE).using(engineSettings()).notifying(this).build().run();
        } catch (RuntimeException failure) {
            failure.printStackTrace();
        }
        // An engine returns only when it has failed.
        Runtime.getRuntime().halt(1);
    }

    private String sinkOption(String name, String fallback) {
        return file.getProperty("debezium.sink.rabbitmq." + name, fallback);
    }

    @SuppressWarnings("unchecked")
    private Class<SerializationFormat<Object>> format(String part) {
        Class<?> format = switch (file.getProperty("debezium.format." + part, "json")) {
            case "simplestring" -> SimpleString.class;
            case "binary" -> Binary.class;
            default -> Json.class;
        };
        return (Class<SerializationFormat<Object>>) format;
    }

    private Properties engineSettings() {
        var settings = new Properties();
        settings.put("name", "peer");
        settings.put("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        copy("debezium.source.", "", settings);
        copy("debezium.transforms", "transforms", settings);
        for (var part : List.of("key", "value", "header")) {
            copy("debezium.format.", part + ".converter.", settings);
            copy("debezium.format." + part + ".", part + ".converter.", settings);
        }
        return settings;
    }

    private void copy(String from, String to, Properties settings) {
        for (var name : file.stringPropertyNames()) {
            if (name.startsWith(from)) {
                settings.put(to + name.substring(from.length()), file.getProperty(name).replace("$${", "${"));
            }
        }
    }

    @Override
    public void handleBatch(
            List<ChangeEvent<Object, Object>> batch,
            DebeziumEngine.RecordCommitter<ChangeEvent<Object, Object>> offsets) throws InterruptedException {
        if (channel == null) {
            discarded += batch.size();
            System.out.println("discarded " + discarded);
        } else {
            deliver(batch);
        }
        for (var event : batch) {
            offsets.markProcessed(event);
        }
        offsets.markBatchFinished();
    }

    private void deliver(List<ChangeEvent<Object, Object>> batch) throws InterruptedException {
        try {
            for (var event : batch) {
                publish(event);
            }
            channel.waitForConfirmsOrDie(CONFIRM_TIMEOUT_MS);
        } catch (IOException | TimeoutException failure) {
            throw new IllegalStateException(failure);
        }
    }

    private void publish(ChangeEvent<Object, Object> event) throws IOException {
        var headers = new HashMap<String, Object>();
        event.headers().forEach(header -> headers.put(header.getKey(), header.getValue()));
        var properties = new AMQP.BasicProperties.Builder().deliveryMode(deliveryMode).headers(headers).build();
        var key = switch (routingKeySource) {
            case "topic" -> event.destination();
            case "key" -> event.key() == null ? "" : (String) event.key();
            default -> routingKey;
        };
        var value = event.value() == null ? nullBody : event.value();
        var body = value instanceof byte[] bytes ? bytes : ((String) value).getBytes(StandardCharsets.UTF_8);
        channel.basicPublish(exchange.isEmpty() ? event.destination() : exchange, key, properties, body);
    }
}
