import java.sql.*;
import java.util.*;
import java.util.concurrent.*;

/** Uses a server through JDBC, and prints what it saw as lines of `name: text`. */
public class Report {
  static String url, password;

  /** Takes the URL, the password, a query of every type, and a query that does not end. */
  public static void main(String[] arguments) throws Exception {
    Class.forName("org.apache.hive.jdbc.HiveDriver");
    url = arguments[0];
    password = arguments[1];
    report("wrong password", () -> DriverManager.getConnection(url, "me", "wrong"));
    try (Connection connection = connect()) {
      values(connection, arguments[2]);
      statements(connection);
      stops(connection, arguments[3]);
      metadata(connection.getMetaData());
    }
    crowd();
  }

  static Connection connect() throws SQLException {
    return DriverManager.getConnection(url, "me", password);
  }

  static void values(Connection connection, String query) throws Exception {
    try (Statement statement = connection.createStatement()) {
      ResultSet rows = statement.executeQuery(query);
      ResultSetMetaData columns = rows.getMetaData();
      rows.next();
      for (int i = 1; i <= columns.getColumnCount(); i++) {
        Object value = rows.getObject(i);
        String text = value instanceof byte[] bytes ? Arrays.toString(bytes) : "" + value;
        if (value instanceof java.math.BigDecimal number) text = number.toPlainString();
        String type = columns.getColumnTypeName(i);
        report("column " + columns.getColumnName(i), type + " " + text);
      }
    }
  }

  static void statements(Connection connection) throws Exception {
    report("schema", connection.getSchema());
    report("valid", connection.isValid(5));
    try (Statement statement = connection.createStatement()) {
      report("from the url", () -> table(statement.executeQuery("SET headrace.buckets"), 2));
      report("ddl gives rows", statement.execute("CREATE TEMPORARY TABLE notes (s string, n int)"));
      try (PreparedStatement insert = connection.prepareStatement("INSERT INTO notes VALUES (?, ?)")) {
        insert.setString(1, "it's");
        insert.setInt(2, 7);
        insert.executeUpdate();
      }
      report("inserted", () -> table(statement.executeQuery("SELECT * FROM notes"), 1, 2));
      report("mistake", () -> statement.execute("SELECT * FROM missing"));
      // These rows do not fit in one page, which is therefore shorter than the driver asked for.
      String wide = "SELECT repeat('x', 100000) FROM numbers WHERE n < 300";
      report("wide rows", () -> count(statement.executeQuery(wide)));
      statement.setFetchSize(777);
      report("paged rows", () -> count(statement.executeQuery("SELECT n FROM numbers")));
    }
  }

  static void stops(Connection connection, String endless) throws Exception {
    ScheduledExecutorService later = Executors.newSingleThreadScheduledExecutor();
    try (Statement timed = connection.createStatement();
        Statement cancelled = connection.createStatement()) {
      timed.setQueryTimeout(1);
      report("timeout", () -> timed.execute(endless));
      later.schedule(() -> { cancelled.cancel(); return null; }, 2, TimeUnit.SECONDS);
      report("cancel", () -> cancelled.execute(endless));
    } finally {
      later.shutdown();
    }
  }

  static void metadata(DatabaseMetaData about) throws Exception {
    report("product", about.getDatabaseProductName());
    report("catalogs", () -> table(about.getCatalogs(), 1));
    report("schemas", () -> table(about.getSchemas(), 1));
    report("table types", () -> table(about.getTableTypes(), 1));
    report("tables", () -> table(about.getTables(null, "sal%", "%", new String[] {"TABLE"}), 2, 3, 4));
    report("columns", () -> table(about.getColumns(null, "sales", "orders", "%"), 4, 5, 6, 7, 9, 17));
    report("types", () -> table(about.getTypeInfo(), 1, 2));
    report("functions", () -> table(about.getFunctions(null, null, "concat\\_w%"), 3));
    report("keys", () -> table(about.getPrimaryKeys(null, "sales", "orders"), 4));
    report("references", () -> table(about.getCrossReference(null, "a", "b", null, "c", "d"), 4));
  }

  static void crowd() throws Exception {
    ExecutorService threads = Executors.newFixedThreadPool(20);
    List<Future<Object>> answers = new ArrayList<>();
    for (int client = 1; client <= 20; client++) {
      String query = "SELECT sum(n) FROM numbers WHERE n <= " + client;
      answers.add(threads.submit(() -> {
        try (Connection connection = connect()) {
          return table(connection.createStatement().executeQuery(query), 1).get(0);
        }
      }));
    }
    threads.shutdown();
    List<Object> sums = new ArrayList<>();
    for (Future<Object> answer : answers) sums.add(answer.get());
    report("crowd", sums);
  }

  static int count(ResultSet rows) throws SQLException {
    int count = 0;
    while (rows.next()) count++;
    return count;
  }

  static List<String> table(ResultSet rows, int... columns) throws SQLException {
    List<String> lines = new ArrayList<>();
    while (rows.next()) {
      StringJoiner line = new StringJoiner(" ");
      for (int column : columns) line.add(rows.getString(column));
      lines.add(line.toString());
    }
    return lines;
  }

  static void report(String name, Callable<Object> action) throws Exception {
    try {
      report(name, action.call());
    } catch (SQLException error) {
      String kind = error instanceof SQLTimeoutException ? "timeout" : error.getSQLState();
      report(name, kind + " " + error.getMessage());
    }
  }

  static void report(String name, Object value) {
    System.out.println(name + ": " + value);
  }
}
