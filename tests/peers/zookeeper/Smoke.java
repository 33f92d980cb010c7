import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher.Event.EventType;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.ACL;
import org.apache.zookeeper.data.Stat;

/**
 * Smoke ADDRESS PATH [USER:PASSWORD]: the basics, in the API of 3.4. Prints the ACL that the
 * connection's identities make, and leaves PATH under it.
 */
public class Smoke {
    static void expect(Object actual, Object expected) {
        if (!Objects.equals(actual, expected)) {
            throw new AssertionError(actual + " instead of " + expected);
        }
    }

    static void run(ZooKeeper zk, BlockingQueue<WatchedEvent> events, String path) throws Exception {
        zk.create(path, "one".getBytes(), ZooDefs.Ids.CREATOR_ALL_ACL, CreateMode.PERSISTENT);
        Stat stat = new Stat();
        expect(new String(zk.getData(path, true, stat)), "one");
        zk.multi(Arrays.asList(
                Op.setData(path, "two".getBytes(), stat.getVersion()),
                Op.create(path + "/n-", null, ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL_SEQUENTIAL)));
        while (events.take().getType() != EventType.NodeDataChanged) {}
        expect(zk.getChildren(path, false), Arrays.asList("n-0000000000"));
        try {
            zk.multi(Arrays.asList(Op.delete(path + "/n-0000000000", -1), Op.check(path, 7)));
            throw new AssertionError("a wrong version was taken");
        } catch (KeeperException.BadVersionException refused) {
            expect(zk.exists(path + "/n-0000000000", false).getEphemeralOwner(), zk.getSessionId());
        }
        List<String> ids = new ArrayList<>();
        for (ACL entry : zk.getACL(path, stat)) {
            ids.add(entry.getId().getScheme() + ":" + entry.getId().getId());
        }
        System.out.println(String.join(" ", ids));
    }

    public static void main(String[] arguments) {
        try {
            BlockingQueue<WatchedEvent> events = new LinkedBlockingQueue<>();
            ZooKeeper zk = new ZooKeeper(arguments[0], 30000, events::add);
            if (arguments.length > 2) {
                zk.addAuthInfo("digest", arguments[2].getBytes());
            }
            run(zk, events, arguments[1]);
            zk.close();
            System.exit(0);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }
}
