import java.util.List;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceUtilization;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.api.protocolrecords.NodeHeartbeatRequest;
import org.apache.hadoop.yarn.server.api.protocolrecords.RegisterNodeManagerRequest;
import org.apache.hadoop.yarn.server.api.records.NodeHealthStatus;
import org.apache.hadoop.yarn.server.api.records.NodeStatus;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;

/** Hadoop's whole ResourceManager, with one node that beats and launches nothing. Its argument is that node's port. */
public class Manager {
  public static void main(String[] arguments) throws Exception {
    var manager = new ResourceManager();
    manager.init(new YarnConfiguration());
    manager.start();
    var tracker = manager.getRMContext().getResourceTrackerService();
    var node = NodeId.newInstance("127.0.0.1", Integer.parseInt(arguments[0]));
    var joined = tracker.registerNodeManager(
        RegisterNodeManagerRequest.newInstance(node, 0, Resource.newInstance(8192, 8), "3.4.1", null, null));
    var idle = ResourceUtilization.newInstance(0, 0, 0);
    for (int beat = 0; ; Thread.sleep(100)) {
      var health = NodeHealthStatus.newInstance(true, "", System.currentTimeMillis());
      var status = NodeStatus.newInstance(node, beat, List.of(), List.of(), health, idle, idle, null);
      var request = NodeHeartbeatRequest.newInstance(
          status, joined.getContainerTokenMasterKey(), joined.getNMTokenMasterKey(), null);
      beat = tracker.nodeHeartbeat(request).getResponseId();
    }
  }
}
