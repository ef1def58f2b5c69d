import java.nio.file.Files;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.event.Dispatcher;
import org.apache.hadoop.yarn.event.Event;
import org.apache.hadoop.yarn.event.EventHandler;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.amlauncher.AMLauncherEvent;
import org.apache.hadoop.yarn.server.resourcemanager.recovery.NullRMStateStore;
import org.apache.hadoop.yarn.server.resourcemanager.recovery.RMStateStoreEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.SchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler;
import org.apache.hadoop.yarn.util.Clock;

/** Hadoop's ResourceManager, set up but never started: no threads decide anything and no socket opens. */
class StillManager extends ResourceManager {
  private final ArrayDeque<Event<?>> backlog = new ArrayDeque<>();
  private final Map<Class<?>, EventHandler<Event<?>>> handlers = new HashMap<>();
  private final Clock clock;
  private final Consumer<Event<?>> watcher;
  private boolean sharesAreStale;

  StillManager(Clock clock, Consumer<Event<?>> watcher) {
    this.clock = clock;
    this.watcher = watcher;
  }

  /** Reads the scenario's settings through the class loader, less those that need threads or reach outside the process. */
  void prepare() throws Exception {
    YarnConfiguration conf = new YarnConfiguration();
    for (String off : List.of("resourcemanager.ha", "resourcemanager.recovery", "timeline-service", "federation",
        "resourcemanager.system-metrics-publisher", "system-metrics-publisher")) {
      conf.setBoolean("yarn." + off + ".enabled", false);
    }
    for (String port : List.of("", "scheduler.", "resource-tracker.", "admin.", "webapp.")) {
      conf.set("yarn.resourcemanager." + port + "address", "127.0.0.1:0");
    }
    String scratch = Files.createTempDirectory("oracle").toUri().toString();
    conf.set("fs.defaultFS", "file:///");
    conf.set("hadoop.security.authentication", "simple");
    conf.set("hadoop.security.group.mapping", OwnGroup.class.getName());
    conf.set("yarn.resourcemanager.hostname", "127.0.0.1");
    conf.set("yarn.node-labels.fs-store.root-dir", scratch + "labels");
    conf.set("yarn.node-attribute.fs-store.root-dir", scratch + "attributes");
    conf.set("yarn.scheduler.configuration.store.class", "file");
    conf.set("yarn.scheduler.fair.allocation.file", "fair-scheduler.xml");
    conf.setBoolean("yarn.scheduler.capacity.schedule-asynchronously.enable", false);
    conf.setBoolean("yarn.scheduler.capacity.multi-node-placement-enabled", false);
    conf.setBoolean("yarn.scheduler.fair.continuous-scheduling-enabled", false);
    conf.setLong("yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms", 0);
    init(conf);

    NullRMStateStore store = new NullRMStateStore() {
      @Override
      protected EventHandler<RMStateStoreEvent> getRMStateStoreEventHandler() {
        return this::handleStoreEvent;
      }
    };
    store.init(conf);
    store.setRMDispatcher(rmContext.getDispatcher());
    rmContext.setStateStore(store);
    rmContext.getContainerTokenSecretManager().rollMasterKey();
    rmContext.getNMTokenSecretManager().rollMasterKey();
    rmContext.getAMRMTokenSecretManager().start();
  }

  /** Keeps token creation from looking a made-up host name up. */
  static void resolveLocally(String host) {
    NetUtils.addStaticResolution(host, "127.0.0.1");
  }

  void post(Event<?> event) {
    backlog.add(event);
  }

  /** Handles every posted event, and those that they post, in order. */
  void settle() {
    for (Event<?> event; (event = backlog.poll()) != null; ) {
      watcher.accept(event);
      boolean playedByOracle = event instanceof AMLauncherEvent || event instanceof RMNodeEvent;
      if (!playedByOracle) {
        handlers.get(event.getType().getDeclaringClass()).handle(event);
      }
    }
    if (sharesAreStale) {
      sharesAreStale = false;
      ((FairScheduler) scheduler).update();
    }
  }

  @Override
  protected Dispatcher createDispatcher() {
    return new Dispatcher() {
      @Override
      @SuppressWarnings("rawtypes")
      public EventHandler<Event> getEventHandler() {
        return backlog::add;
      }

      @Override
      @SuppressWarnings({"rawtypes", "unchecked"})
      public void register(Class<? extends Enum> type, EventHandler handler) {
        handlers.put(type, handler);
      }
    };
  }

  @Override
  protected EventHandler<SchedulerEvent> createSchedulerEventDispatcher() {
    return event -> scheduler.handle(event);
  }

  @Override
  protected ResourceScheduler createScheduler() {
    if (!getConfig().get(YarnConfiguration.RM_SCHEDULER).trim().endsWith("FairScheduler")) {
      CapacityScheduler capacity = new CapacityScheduler();
      capacity.setConf(getConfig());
      capacity.setClock(clock);
      return capacity;
    }
    FairScheduler fair = new FairScheduler() {
      @Override
      protected void triggerUpdate() {
        sharesAreStale = true;
      }
    };
    fair.setClock(clock);
    return fair;
  }
}
