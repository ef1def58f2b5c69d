import java.nio.file.*;
import java.util.*;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.*;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.util.ConverterUtils;
import org.apache.hadoop.yarn.util.constraint.PlacementConstraintParser;

/** An unmanaged master, made of YarnClient, AMRMClient and NMClient. It answers each line of input with one line. */
public class Master {
  final YarnConfiguration conf = new YarnConfiguration();
  final YarnClient yarn = YarnClient.createYarnClient();
  final Map<String, Container> held = new HashMap<>();
  final Map<Long, ContainerRequest> asked = new HashMap<>();
  final List<String> ended = new ArrayList<>();
  AMRMClient<ContainerRequest> scheduler;
  NMClient nodes;
  AllocateResponse latest;
  long requests;

  public static void main(String[] none) throws Exception {
    Master master = new Master();
    master.yarn.init(master.conf);
    master.yarn.start();
    for (Scanner lines = new Scanner(System.in); lines.hasNextLine(); ) {
      Object answer;
      try {
        answer = master.obey(lines.nextLine().split("\t", -1));
      } catch (Exception thrown) {
        answer = thrown;
      }
      System.out.println(String.valueOf(answer).replace('\n', ' '));
    }
    System.exit(0);
  }

  Object obey(String[] words) throws Exception {
    switch (words[0]) {
      case "begin": return begin(words[1], words[2]);
      case "ask": return ask(Long.parseLong(words[1]), Long.parseLong(words[2]), words[3], words[4]);
      case "place": return place(words[1]);
      case "blacklist": scheduler.updateBlacklist(List.of(words[1]), List.of()); return "";
      case "pardon": scheduler.updateBlacklist(List.of(), List.of(words[1])); return "";
      case "beat": return beat();
      case "ended": beat(); return String.join(" ", ended);
      case "headroom": return latest.getAvailableResources().getMemorySize();
      case "doomed": beat(); return doomed();
      case "start": return start(held.get(words[1]), words[2]);
      case "status": return nodes.getContainerStatus(held.get(words[1]).getId(), held.get(words[1]).getNodeId()).getState();
      case "stop": nodes.stopContainer(held.get(words[1]).getId(), held.get(words[1]).getNodeId()); return "";
      case "release": scheduler.releaseAssignedContainer(held.get(words[1]).getId()); return "";
      case "reserve": return yarn.createReservation();
      case "time": return time(words[1], Integer.parseInt(words[2]));
      case "finish": scheduler.unregisterApplicationMaster(FinalApplicationStatus.valueOf(words[1]), "so it went", ""); return "";
      default: throw new IllegalArgumentException(words[0]);
    }
  }

  ApplicationId begin(String queue, String label) throws Exception {
    ApplicationSubmissionContext context = yarn.createApplication().getApplicationSubmissionContext();
    context.setApplicationName("driven");
    context.setQueue(queue);
    context.setNodeLabelExpression(label.isEmpty() ? null : label);
    context.setUnmanagedAM(true);
    context.setAMContainerSpec(ContainerLaunchContext.newInstance(null, null, null, null, null, null));
    ApplicationId id = yarn.submitApplication(context);
    while (yarn.getApplicationReport(id).getAMRMToken() == null) Thread.sleep(20);
    var token = ConverterUtils.convertFromYarn(yarn.getApplicationReport(id).getAMRMToken(), ClientRMProxy.getAMRMTokenService(conf));
    UserGroupInformation.getCurrentUser().addToken(token);

    conf.set("ipc.client.connection.maxidletime", String.valueOf(10_000 + id.getId())); // so as to dial afresh
    NMTokenCache tokens = new NMTokenCache();
    scheduler = AMRMClient.createAMRMClient();
    scheduler.setNMTokenCache(tokens);
    scheduler.init(conf);
    scheduler.start();
    nodes = NMClient.createNMClient();
    nodes.setNMTokenCache(tokens);
    nodes.init(conf);
    nodes.start();
    scheduler.registerApplicationMaster("localhost", -1, "");
    ended.clear();
    return id;
  }

  /** A host that ends in ! is the only one that will do. */
  String ask(long memoryMib, long gpus, String host, String label) {
    Resource size = Resource.newInstance(memoryMib, 1);
    if (gpus > 0) size.setResourceValue("yarn.io/gpu", gpus);
    String[] hosts = host.isEmpty() ? null : new String[] {host.replace("!", "")};
    Priority priority = Priority.newInstance((int) ++requests);
    asked.put(requests, new ContainerRequest(size, hosts, null, priority, requests, !host.endsWith("!"), label.isEmpty() ? null : label));
    scheduler.addContainerRequest(asked.get(requests));
    return "";
  }

  String place(String spec) throws Exception {
    for (var entry : PlacementConstraintParser.parsePlacementSpec(spec).entrySet()) {
      var tags = entry.getKey();
      scheduler.addSchedulingRequests(List.of(SchedulingRequest.newBuilder()
          .allocationRequestId(++requests)
          .priority(Priority.newInstance(1))
          .executionType(ExecutionTypeRequest.newInstance())
          .allocationTags(tags.isEmpty() ? Set.of() : Set.of(tags.getTag()))
          .placementConstraintExpression(entry.getValue())
          .resourceSizing(ResourceSizing.newInstance(Math.max(1, tags.getNumOfAllocations()), Resource.newInstance(128, 1)))
          .build()));
    }
    return "";
  }

  /** The containers that were granted, each as id@host. */
  String beat() throws Exception {
    latest = scheduler.allocate(0.5f);
    latest.getCompletedContainersStatuses().forEach(each -> ended.add(each.getContainerId() + "=" + each.getExitStatus()));
    List<String> granted = new ArrayList<>();
    for (Container container : latest.getAllocatedContainers()) {
      ContainerRequest met = asked.remove(container.getAllocationRequestId());
      if (met != null) scheduler.removeContainerRequest(met);
      held.put(container.getId().toString(), container);
      granted.add(container.getId() + "@" + container.getNodeId().getHost());
    }
    return String.join(" ", granted);
  }

  String doomed() {
    PreemptionMessage notice = latest.getPreemptionMessage();
    return notice == null ? "" : String.join(" ", notice.getStrictContract().getContainers().stream().map(each -> each.getId().toString()).toList());
  }

  String start(Container container, String command) throws Exception {
    nodes.startContainer(container, ContainerLaunchContext.newInstance(null, null, List.of(command), null, null, null));
    return "";
  }

  /** Milliseconds from an ask until its container has made this file. It calls the manager every `beatMs`. */
  double time(String file, int beatMs) throws Exception {
    long began = System.nanoTime();
    ask(128, 0, "", "");
    String granted;
    while ((granted = beat()).isEmpty()) Thread.sleep(beatMs);
    start(held.get(granted.split("@")[0]), "touch " + file);
    while (!Files.exists(Path.of(file))) Thread.sleep(1);
    return (System.nanoTime() - began) / 1e6;
  }
}
