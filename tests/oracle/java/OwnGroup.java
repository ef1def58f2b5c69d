import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.security.GroupMappingServiceProvider;

/** Gives each user the groups that the scenario lists, or else one named after the user, without asking the host. */
public class OwnGroup implements GroupMappingServiceProvider {
  private static final Map<String, List<String>> LISTED = new HashMap<>();

  /** Reads lines such as `ann: staff ml`, if the file is there. */
  static void read(Path file) throws IOException {
    LISTED.clear();
    for (String line : Files.exists(file) ? Files.readAllLines(file) : List.<String>of()) {
      List<String> words = List.of(line.split("[: ]+"));
      LISTED.put(words.get(0), words.subList(1, words.size()));
    }
  }

  @Override
  public List<String> getGroups(String user) {
    return LISTED.getOrDefault(user, List.of(user));
  }

  @Override
  public void cacheGroupsRefresh() {}

  @Override
  public void cacheGroupsAdd(List<String> groups) {}
}
