import java.io.PrintStream;
import java.lang.reflect.Method;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.util.Arrays;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.TSetIpAddressProcessor;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/**
 * Serves Hive's own metastore handler on 127.0.0.1, where Hive's launcher would take every address.
 * Prints the port, and ends with its input. Reflection covers what moved between Hive 2.3, 3 and 4.
 */
public class LoopbackMetastore {
  private static final String METASTORE = "org.apache.hadoop.hive.metastore.";

  public static void main(String[] arguments) throws Exception {
    PrintStream out = System.out;
    System.setOut(System.err);  // Hive logs to it, and nobody reads on after the port.
    int version = Integer.parseInt(arguments[0]);
    Configuration conf = version == 2
        ? (Configuration) Class.forName("org.apache.hadoop.hive.conf.HiveConf").getConstructor().newInstance()
        : (Configuration) call("conf.MetastoreConf", "newMetastoreConf");
    if (version < 4) {
      call("txn.TxnDbUtil", "prepDb", conf);
    } else {
      runScript(Path.of(arguments[1]));
    }
    Object bare = Class.forName(METASTORE + (version < 4 ? "HiveMetaStore$HMSHandler" : "HMSHandler"))
        .getConstructor(String.class, version == 2 ? conf.getClass() : Configuration.class)
        .newInstance("test", conf);
    IHMSHandler handler = (IHMSHandler)
        call(version < 4 ? "RetryingHMSHandler" : "HMSHandlerProxyFactory", "getProxy", conf, bare, false);

    ServerSocket socket = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"));
    TThreadPoolServer server = new TThreadPoolServer(
        new TThreadPoolServer.Args(new TServerSocket(socket)).processor(new TSetIpAddressProcessor<>(handler)));
    new Thread(server::serve).start();
    out.println("port " + socket.getLocalPort());
    System.in.read();
    Runtime.getRuntime().halt(0);
  }

  private static void runScript(Path script) throws Exception {
    String text = Files.readString(script).replaceAll("--.*", "");
    try (Connection derby = DriverManager.getConnection(System.getProperty("javax.jdo.option.ConnectionURL"))) {
      for (String statement : text.split(";")) {
        if (!statement.isBlank()) {
          derby.createStatement().execute(statement);
        }
      }
    }
  }

  private static Object call(String owner, String name, Object... arguments) throws Exception {
    Method method = Arrays.stream(Class.forName(METASTORE + owner).getMethods())
        .filter(each -> each.getName().equals(name) && each.getParameterCount() == arguments.length)
        .findFirst()
        .orElseThrow();
    return method.invoke(null, arguments);
  }
}
