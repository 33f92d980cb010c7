import io.oxia.client.api.Notification;
import io.oxia.client.api.OxiaClientBuilder;
import io.oxia.client.api.SyncOxiaClient;
import io.oxia.client.api.exceptions.UnexpectedVersionIdException;
import io.oxia.client.api.options.GetOption;
import io.oxia.client.api.options.GetSequenceUpdatesOption;
import io.oxia.client.api.options.PutOption;
import java.util.HexFormat;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** Native ADDRESS get KEY... | add KEY TIMES | tour: Oxia's own SDK. */
public class Native {
    static void expect(Object actual, Object expected) {
        if (!Objects.equals(actual, expected)) {
            throw new AssertionError(actual + " instead of " + expected);
        }
    }

    static void add(SyncOxiaClient oxia, String key) {
        while (true) {
            var found = oxia.get(key);
            byte[] next = String.valueOf(Long.parseLong(new String(found.value())) + 1).getBytes();
            try {
                oxia.put(key, next, Set.of(PutOption.IfVersionIdEquals(found.version().versionId())));
                return;
            } catch (UnexpectedVersionIdException raced) {
                // Another client was first: read again.
            }
        }
    }

    static void tour(SyncOxiaClient oxia, String address) throws Exception {
        var first = oxia.put("/t/a", "1".getBytes(), Set.of(PutOption.IfRecordDoesNotExist));
        add(oxia, "/t/a");
        try {
            oxia.put("/t/a", new byte[0], Set.of(PutOption.IfVersionIdEquals(first.version().versionId())));
            throw new AssertionError("a stale version was taken");
        } catch (UnexpectedVersionIdException refused) {
            expect(new String(oxia.get("/t/a").value()), "2");
        }
        oxia.put("/t/b", new byte[0]);
        expect(oxia.list("/t/", "/t//"), List.of("/t/a", "/t/b"));
        expect(oxia.get("/t/aa", Set.of(GetOption.ComparisonCeiling)).key(), "/t/b");
        expect(oxia.rangeScan("/t/b", "/t//").iterator().next().key(), "/t/b");

        BlockingQueue<Notification> events = new LinkedBlockingQueue<>();
        oxia.notifications(events::add);
        do { // until the subscription has begun
            oxia.put("/t/owned", new byte[0]);
            Thread.sleep(20);
        } while (events.isEmpty());
        try (var owner = OxiaClientBuilder.create(address).syncClient()) {
            owner.put("/t/owned", new byte[0], Set.of(PutOption.AsEphemeralRecord));
            expect(oxia.get("/t/owned").version().sessionId().isPresent(), true);
        }
        while (!(events.take() instanceof Notification.KeyDeleted)) {}
        expect(oxia.get("/t/owned"), null);

        BlockingQueue<String> updates = new LinkedBlockingQueue<>();
        var sequence = Set.of(PutOption.PartitionKey("p"), PutOption.SequenceKeysDeltas(List.of(2L, 5L)));
        expect(oxia.put("/t/q", new byte[0], sequence).key(), String.format("/t/q-%020d-%020d", 2, 5));
        try (var feed = oxia.getSequenceUpdates("/t/q", updates::add, Set.of(GetSequenceUpdatesOption.PartitionKey("p")))) {
            String last = oxia.put("/t/q", new byte[0], sequence).key();
            expect(last, String.format("/t/q-%020d-%020d", 4, 10));
            while (!updates.take().equals(last)) {}
        }
        oxia.deleteRange("/t/", "/t//");
        expect(oxia.list("/t/", "/t//"), List.of());
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            System.exit(1);
        });
        var oxia = OxiaClientBuilder.create(arguments[0]).batchLinger(java.time.Duration.ofMillis(1)).syncClient();
        switch (arguments[1]) {
            case "get" -> List.of(arguments).subList(2, arguments.length)
                    .forEach(key -> System.out.println(HexFormat.of().formatHex(oxia.get(key).value())));
            case "add" -> {
                for (int i = Integer.parseInt(arguments[3]); i > 0; i--) {
                    add(oxia, arguments[2]);
                }
            }
            default -> tour(oxia, arguments[0]);
        }
        System.exit(0);
    }
}
