import java.io.*;
import java.util.Arrays;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;
import org.apache.hadoop.yarn.client.cli.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.webapp.util.WebServiceClient;

/** The classes behind the `yarn` script, in one JVM. A command is a line, with tabs between its words. */
public class Commands {
  public static void main(String[] none) throws Exception {
    BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
    System.setErr(System.out);
    WebServiceClient.initialize(new YarnConfiguration());
    for (String line; (line = lines.readLine()) != null; ) {
      int code = -1;
      try {
        code = run(line.split("\t"));
      } catch (Exception thrown) {
        System.out.println(thrown);
      }
      System.out.println("\nexit " + (code & 255));
    }
  }

  static int run(String[] words) throws Exception {
    Tool tool = switch (words[0]) {
      case "node" -> new NodeCLI();
      case "queue" -> new QueueCLI();
      case "cluster" -> new ClusterCLI();
      case "nodeattributes" -> new NodeAttributesCLI();
      case "rmadmin" -> new RMAdminCLI();
      case "logs" -> new LogsCLI();
      default -> new ApplicationCLI();
    };
    if (tool instanceof YarnCLI command) {
      command.setSysOutPrintStream(System.out);
      command.setSysErrPrintStream(System.out);
    }
    String[] rest = tool instanceof ApplicationCLI ? words : Arrays.copyOfRange(words, 1, words.length);
    return ToolRunner.run(new YarnConfiguration(), tool, rest);
  }
}
