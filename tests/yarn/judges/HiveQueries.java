import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.DriverFactory;
import org.apache.hadoop.hive.ql.IDriver;
import org.apache.hadoop.hive.ql.session.SessionState;

/** Runs each argument as a statement of Hive's, with a metastore of its own, and prints the rows. */
public class HiveQueries {
  public static void main(String[] statements) throws Exception {
    HiveConf conf = new HiveConf();
    SessionState session = SessionState.start(conf);
    for (String statement : statements) {
      IDriver driver = DriverFactory.newDriver(conf);
      if (driver.run(statement).getResponseCode() != 0) System.exit(1);
      for (List<String> rows = new ArrayList<>(); driver.getResults(rows); rows.clear()) {
        rows.forEach(row -> System.out.println("row\t" + row));
      }
      driver.close();
    }
    session.close();
    System.exit(0);
  }
}
