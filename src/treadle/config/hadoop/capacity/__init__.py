"""capacity-scheduler.xml, and the keys of yarn-site.xml that only the Capacity scheduler reads."""

from treadle.config.hadoop.capacity.mappings import read_mappings
from treadle.config.hadoop.capacity.preemption import read_preemption
from treadle.config.hadoop.capacity.queues import TreeReader
from treadle.config.hadoop.properties import Properties
from treadle.model.errors import nearest_hint
from treadle.model.settings.capacity import ANY, PREFIX, UNLIMITED, Beats, CapacitySettings
from treadle.model.settings.yarn import YarnSettings

CALCULATOR = f"{PREFIX}resource-calculator"
MASTER_LABELS = "yarn.resourcemanager.node-labels.am."
BY_MEMORY = "org.apache.hadoop.yarn.util.resource.DefaultResourceCalculator"
BY_DOMINANT = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"


def read_capacity(properties: Properties, yarn: YarnSettings) -> CapacitySettings:
    dominant = _is_dominant(properties, yarn)
    legacy = properties.flag(f"{PREFIX}legacy-queue-mode.enabled", True)
    root = TreeReader(properties, yarn, dominant, legacy).root()
    return CapacitySettings(
        root=root,
        dominant=dominant,
        legacy=legacy,
        max_jobs=properties.integer(f"{PREFIX}maximum-applications", 10_000),
        queue_max_jobs=properties.integer(f"{PREFIX}global-queue-max-application", -1),
        user_max_running=_user_max_running(properties),
        mappings=read_mappings(properties, root),
        mappings_override=properties.flag(f"{PREFIX}queue-mappings-override.enable", False),
        beats=_beats(properties),
        preemption=read_preemption(properties, root),
    )


def _is_dominant(properties: Properties, yarn: YarnSettings) -> bool:
    name = properties.trimmed(CALCULATOR, BY_MEMORY)
    if name not in (BY_MEMORY, BY_DOMINANT):
        hint = nearest_hint(name, (BY_MEMORY, BY_DOMINANT)) or f"; write {BY_MEMORY} or {BY_DOMINANT}"
        properties.refuse(CALCULATOR, f"{name!r} is not one of Hadoop's calculators{hint}")
    if name == BY_MEMORY and len(yarn.resource_types) > 2:
        cause = f"the default calculator cannot count {yarn.resource_types[2].name}; set {CALCULATOR} to {BY_DOMINANT}"
        properties.refuse(CALCULATOR if CALCULATOR in properties else "yarn.resource-types", cause)
    return name == BY_DOMINANT


def _user_max_running(properties: Properties) -> dict[str, int]:
    prefix, suffix = f"{PREFIX}user.", ".max-parallel-apps"
    keys = dict.fromkeys([f"{PREFIX}user{suffix}", *(key for key in properties.under(prefix) if key.endswith(suffix))])
    return {key[len(prefix) : -len(suffix)] or ANY: properties.integer(key, UNLIMITED) for key in keys}


def _beats(properties: Properties) -> Beats:
    usual, beat = Beats(), f"{PREFIX}per-node-heartbeat."
    several = properties.flag(f"{beat}multiple-assignments-enabled", True)
    most = properties.integer(f"{beat}maximum-container-assignments", usual.most_grants)
    properties.flag(f"{PREFIX}skip-allocate-on-nodes-with-reserved-containers", False)  # only for multi-node placement
    return Beats(
        most_grants=1 if not several else UNLIMITED if most == -1 else max(most, 1),
        most_anywhere=max(properties.integer(f"{beat}maximum-offswitch-assignments", usual.most_anywhere), 1),
        host_delay=properties.integer(f"{PREFIX}node-locality-delay", usual.host_delay),
        rack_delay=properties.integer(f"{PREFIX}rack-locality-additional-delay", usual.rack_delay),
        reset_on_rack=properties.flag(f"{PREFIX}rack-locality-full-reset", usual.reset_on_rack),
        trade_reservations=properties.flag(f"{PREFIX}reservations-continue-look-all-nodes", usual.trade_reservations),
        user_metrics=properties.flag(f"{PREFIX}user-metrics.enable", usual.user_metrics),
        master_label=properties.trimmed(f"{MASTER_LABELS}default-node-label-expression", usual.master_label),
        masters_borrow=properties.flag(f"{MASTER_LABELS}allow-non-exclusive-allocation", usual.masters_borrow),
    )
