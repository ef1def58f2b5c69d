import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceInformation;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/** The nodes and jobs of a scenario, read from SLS's two JSON formats. */
record Scenario(List<Host> hosts, List<Job> jobs) {
  record Host(String name, String rack, Resource size, String label, boolean exclusive) {}

  record Task(String kind, Resource size, long durationMs, String host, String rack) {}

  record Job(String id, String user, String queue, String label, int priority, long submitMs,
      Resource masterSize, List<Task> tasks) {}

  /** Stops at what the oracle does not model, rather than give a wrong answer. */
  static void require(boolean modelled, String what) {
    if (!modelled) {
      throw new UnsupportedOperationException("The oracle does not model " + what);
    }
  }

  static Scenario read(Path folder) throws IOException {
    List<Host> hosts = new ArrayList<>();
    for (JsonNode rack : objects(folder.resolve("nodes.json"))) {
      for (JsonNode node : rack.path("nodes")) {
        String label = node.path("labels").asText("");
        hosts.add(new Host(node.get("node").asText(), "/" + rack.get("rack").asText(),
            size(node, "", 10240, 10), label.split("\\(")[0], !label.contains("exclusive=false")));
      }
    }
    List<Job> jobs = new ArrayList<>();
    for (JsonNode job : objects(folder.resolve("jobs.json"))) {
      require(job.has("job.id") && !job.has("job.count") && !job.path("job.tasks").isEmpty(),
          "a job without job.id or job.tasks, or with job.count");
      jobs.add(new Job(job.get("job.id").asText(), job.path("job.user").asText("default"),
          job.path("job.queue.name").asText("default"), job.path("job.label.expression").asText(null),
          job.path("job.priority").asInt(-1), job.path("job.start.ms").asLong(),
          size(job, "am.", 1024, 1), tasks(job)));
    }
    jobs.sort(Comparator.comparingLong(Job::submitMs));
    return new Scenario(hosts, jobs);
  }

  private static List<Task> tasks(JsonNode job) {
    List<Task> tasks = new ArrayList<>();
    for (JsonNode entry : job.path("job.tasks")) {
      long span = entry.path("container.end.ms").asLong() - entry.path("container.start.ms").asLong();
      String place = entry.path("container.host").asText(null);
      int cut = place == null ? 0 : place.lastIndexOf('/');
      require(place == null || cut > 0, "a host without a rack: " + place);
      Task task = new Task(entry.path("container.type").asText("map"), size(entry, "container.", 1024, 1),
          entry.path("container.duration.ms").asLong(span),
          place == null ? null : place.substring(cut + 1), place == null ? null : place.substring(0, cut));
      require(task.durationMs() > 0 && List.of("map", "reduce").contains(task.kind()), "this task: " + entry);
      for (int left = Math.max(1, entry.path("count").asInt(1)); left > 0; left--) {
        tasks.add(task);
      }
    }
    return tasks;
  }

  private static Resource size(JsonNode entry, String prefix, long memoryMb, int vcores) {
    Resource size = Resource.newInstance(memoryMb, vcores);
    for (ResourceInformation type : ResourceUtils.getResourceTypesArray()) {
      if (entry.has(prefix + type.getName())) {
        size.setResourceValue(type.getName(), entry.get(prefix + type.getName()).asLong());
      }
    }
    return size;
  }

  private static List<JsonNode> objects(Path file) throws IOException {
    return new ObjectMapper().readerFor(JsonNode.class).<JsonNode>readValues(file.toFile()).readAll();
  }
}
