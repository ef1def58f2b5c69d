import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/** A NameNode and a DataNode on loopback, which last until standard input ends. */
public class Hdfs {
  public static void main(String[] words) throws Exception {
    Configuration conf = new HdfsConfiguration();
    conf.set("hadoop.tmp.dir", words[0]);
    conf.set("fs.defaultFS", words[1]);
    conf.set("dfs.datanode.hostname", "127.0.0.1");
    for (String server : new String[] {"namenode.http-", "datanode.", "datanode.http.", "datanode.ipc."}) {
      conf.set("dfs." + server + "address", "127.0.0.1:0");
    }
    DefaultMetricsSystem.setMiniClusterMode(true); // two servers in one JVM
    NameNode.format(conf);
    NameNode names = NameNode.createNameNode(new String[0], conf);
    DataNode.createDataNode(new String[0], conf);
    while (names.getNamesystem().getNumLiveDataNodes() == 0) Thread.sleep(50);
    System.out.println("ready");
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }
}
