import java.io.IOException;
import java.io.PrintWriter;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Locale;
import java.util.stream.Collectors;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.security.Groups;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.security.YarnAuthorizationProvider;
import org.apache.hadoop.yarn.server.resourcemanager.ClusterMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CSQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FSQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;
import org.apache.log4j.BasicConfigurator;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;

/**
 * The command:  Oracle SCENARIO OUT [SCENARIO OUT]...
 * Replays each scenario, and writes into its OUT either three tables and figures.json, or refusal.txt, or fault.txt.
 * Scenarios that share a process must declare the same resource types: Hadoop keeps their number in constants.
 */
public class Oracle {
  public static void main(String[] arguments) throws Exception {
    BasicConfigurator.configure();
    Logger.getRootLogger().setLevel(Level.toLevel(System.getenv("ORACLE_LOG"), Level.OFF));
    for (int index = 0; index < arguments.length; index += 2) {
      Path out = Files.createDirectories(Path.of(arguments[index + 1]));
      try {
        answer(Path.of(arguments[index]), out);
      } catch (Throwable fault) {
        try (PrintWriter report = new PrintWriter(out.resolve("fault.txt").toFile())) {
          fault.printStackTrace(report);
        }
      }
      forget();
    }
    // Hadoop's timers would keep the process alive.
    Runtime.getRuntime().halt(0);
  }

  private static void answer(Path scenario, Path out) throws Exception {
    // Hadoop finds its XML files through this loader.
    Thread.currentThread().setContextClassLoader(new URLClassLoader(new URL[] {scenario.toUri().toURL()}));
    OwnGroup.read(scenario.resolve("groups.txt"));
    Replay replay = new Replay();
    try {
      // The Capacity scheduler reads the bounds on allocations without looking whether they are stale.
      ResourceUtils.getResourceTypes();
      replay.manager.prepare();
    } catch (Exception refusal) {
      Throwable cause = refusal;
      while (cause.getCause() != null) {
        cause = cause.getCause();
      }
      Files.writeString(out.resolve("refusal.txt"), cause + "\n");
      return;
    }
    Groups.getUserToGroupsMappingService().refresh();
    play(replay, scenario, out);
  }

  /** Clears what Hadoop keeps in static fields, so that the next scenario starts as in a new process. */
  private static void forget() throws Exception {
    Timeline.nowMs = 0;
    QueueMetrics.clearQueueMetrics();
    ClusterMetrics.destroy();
    DefaultMetricsSystem.shutdown();
    DefaultMetricsSystem.setMiniClusterMode(true);
    YarnAuthorizationProvider.destroy();
    Method resetTypes = ResourceUtils.class.getDeclaredMethod("resetResourceTypes");
    resetTypes.setAccessible(true);
    resetTypes.invoke(null);
  }

  private static void play(Replay replay, Path scenario, Path out) throws Exception {
    replay.load(Scenario.read(scenario));
    writeQueues(replay, out);
    long before = System.nanoTime();
    replay.run();
    double replaySeconds = (System.nanoTime() - before) / 1e9;
    writeJobs(replay, out);
    writeContainers(replay, out);
    Files.writeString(out.resolve("figures.json"), String.format(Locale.ROOT,
        "{\"jobs\": %d, \"containers\": %d, \"virtual_ms\": %d, \"replay_s\": %.3f, \"node_update_s\": %.3f}%n",
        replay.masters.size(), replay.grants.size(), replay.time.nowMs, replaySeconds, replay.nodeUpdateNanos / 1e9));
  }

  private static void writeJobs(Replay replay, Path out) throws IOException {
    try (PrintWriter table = new PrintWriter(out.resolve("jobs.csv").toFile())) {
      row(table, "job_id", "queue", "user", "submit_ms", "start_ms", "finish_ms", "state", "message");
      for (Master master : replay.masters) {
        boolean placed = !master.state.equals("rejected");
        String message = master.state.equals("stuck") ? master.app.getDiagnostics().toString() : master.message;
        row(table, master.job.id(), placed ? master.app.getQueue() : null, master.job.user(), master.job.submitMs(),
            master.startMs, master.finishMs, master.state,
            message.lines().findFirst().orElse("").replaceAll("^\\[.*?\\] ", ""));
      }
    }
  }

  private static void writeContainers(Replay replay, Path out) throws IOException {
    try (PrintWriter table = new PrintWriter(out.resolve("containers.csv").toFile())) {
      row(table, "job_id", "kind", "node", "memory_mib", "vcores", "allocated_ms", "released_ms", "outcome");
      for (Replay.Grant grant : replay.grants.values()) {
        row(table, grant.master.job.id(), grant.kind, grant.node.host.name(), grant.size.getMemorySize(),
            grant.size.getVirtualCores(), grant.allocatedMs, grant.releasedMs, grant.outcome);
      }
    }
  }

  private static void writeQueues(Replay replay, Path out) throws IOException {
    try (PrintWriter table = new PrintWriter(out.resolve("queues.csv").toFile())) {
      row(table, "queue", "share_memory_mib", "share_vcores", "max_memory_mib", "max_vcores");
      if (replay.manager.getResourceScheduler() instanceof FairScheduler fair) {
        fair.getQueueManager().getQueues().stream().sorted(Comparator.comparing(FSQueue::getName))
            .forEach(queue -> queueRow(table, queue.getName(), queue.getSteadyFairShare(), queue.getMaxShare()));
      } else {
        ((CapacityScheduler) replay.manager.getResourceScheduler()).getCapacitySchedulerQueueManager().getQueues()
            .values().stream().sorted(Comparator.comparing(CSQueue::getQueuePath)).forEach(queue ->
                queueRow(table, queue.getQueuePath(), queue.getEffectiveCapacity(""), queue.getEffectiveMaxCapacity("")));
      }
    }
  }

  private static void queueRow(PrintWriter table, String path, Resource share, Resource most) {
    row(table, path, share.getMemorySize(), share.getVirtualCores(), most.getMemorySize(), most.getVirtualCores());
  }

  private static void row(PrintWriter table, Object... cells) {
    table.println(Arrays.stream(cells).map(cell -> cell == null ? "" : cell.toString())
        .map(text -> text.matches(".*[,\"].*") ? '"' + text.replace("\"", "\"\"") + '"' : text)
        .collect(Collectors.joining(",")));
  }
}
