"""What becomes of each of YARN's keys. One that a loader reads is honoured; these tables speak for the others.

In a pattern, `nm.` and `rm.` stand for the prefixes of the NodeManager's and the ResourceManager's keys.
"""

import re

from treadle.config.hadoop.nodes import NODE, RUNTIMES, SIZE_KEYS
from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.site import FOR_CLIENTS
from treadle.model.settings.capacity import PREFIX
from treadle.model.settings.yarn import YarnKey

_MANAGER = "yarn.resourcemanager."
_NO_KERBEROS = "Treadle has no Kerberos"
_NO_ENCRYPTION = "Treadle does not encrypt YARN's protocols"
_NO_HIDING = "Treadle shows every application to every user"

# Keys that protect something, each with a pattern of the values at which it does not, and what Treadle lacks.
_UNSAFE = {
    "hadoop.security.authentication": ("simple", _NO_KERBEROS),
    "hadoop.http.authentication.type": ("simple", _NO_KERBEROS),
    "hadoop.security.authorization": ("false", "Treadle does not read hadoop-policy.xml"),
    "hadoop.rpc.protection": (r"(.*,)?\s*authentication\s*(,.*)?", _NO_ENCRYPTION),
    "yarn.http.policy": ("http_only|http_and_https", _NO_ENCRYPTION),
    "mapreduce.shuffle.ssl.enabled": ("false", "Treadle does not encrypt MapReduce's shuffle"),
    "yarn.intermediate-data-encryption.enable": ("false", "Treadle does not encrypt what containers write"),
    "yarn.authorization-provider": (r".*\.ConfiguredYarnAuthorizer", "Treadle has only the queues' own access lists"),
    "yarn.webapp.filter-entity-list-by-user": ("false", _NO_HIDING),
    f"{_MANAGER}display.per-user-apps": ("false", _NO_HIDING),
    f"{_MANAGER}application-https.policy": ("none|lenient", _NO_ENCRYPTION),
    f"{NODE}runtime.linux.sandbox-mode": ("disabled", "Treadle has no sandbox for Java"),
    RUNTIMES: (r"(.*,)?\s*default\s*(,.*)?", "Treadle lets containers run on the host"),
    f"{NODE}runtime.linux.type": ("default", "Treadle runs a container on the host unless it asks for an image"),
    f"{NODE}node-labels.provider": ("config", "Treadle takes a node's partition only from node.labels"),
    **dict.fromkeys(SIZE_KEYS.values(), ("(?!0+$).*", "Treadle takes 0 to mean all that the machine has")),
}

# Patterns of keys, by what is said of them. The first that matches counts.
_HONOURED = {
    "in replays only": (
        r"yarn\.sls\..+ | rm\.nodemanagers\.heartbeat-interval-ms"
        r"| rm\.monitor\.capacity\.preemption\.(?!observe_only).+"
        r"| yarn\.scheduler\.capacity\.(per-node-heartbeat\..+ | (node|rack)-locality-.+ | reservations-continue-.+)"
        r"| yarn\.scheduler\.fair\.(.*assign.* | locality\..+ | update-interval-ms | waitTime.+ | reservable-nodes)"
    ),
    "for queues' access lists; the cluster's admins are manager.admins": r"yarn\.admin\.acl",
    "only its first folder is used": r"nm\.log-dirs",
    "GPUs that the agent finds take this count's place": r"nm\.resource-type\.yarn\.io/gpu",
    "the agent finds GPUs by itself; FPGAs need node.devices.listed": r"nm\.resource-plugins",
}
# Patterns of KEY=VALUE that ask for what Treadle always does.
_BUILT_IN = {
    "MapReduce's shuffle is built in": (
        r"nm\.aux-services=(mapreduce[._]shuffle|[,\s])*"
        r"| nm\.aux-services\.mapreduce[._]shuffle\.class=.*\.ShuffleHandler"
    ),
    "yarn logs reads ended applications' logs from their nodes": r"yarn\.log-aggregation-enable=.*",
}
_REPLACED = {
    "treadle yarn enable --port": r"rm\.((scheduler|admin)\.)?address(\..+)?",
    "treadle yarn enable --web-port": r"rm\.webapp\.address(\..+)?",
    "treadle yarn enable --proxy-port": r"yarn\.web-proxy\.address",
    "treadle yarn enable --listen": r"rm\.(hostname(\..+)? | bind-host) | yarn\.web-proxy\.bind-host",
    "treadle yarn enable --env": r"nm\.(admin-env(\..+)? | env-whitelist | force\.path | .+\.docker\.image-name)",
    "treadle yarn enable --cache": r"nm\.(localizer\.cache\..+ | local-cache\..+)",
    "yarn rmadmin -refreshNodes -g SECONDS": r"rm\.nodemanager-graceful-decommission-timeout-secs",
    "treadle web": r"yarn\.webapp\.ui[12]\..+",
    "manager.listen": r"rm\.resource-tracker\.address(\..+)?",
    "manager.addresses": r"rm\.(ha\..+ | cluster-id) | yarn\.client\.failover-.+",
    "manager.store": (
        r"rm\.(store\.class | (work-preserving-)?recovery\..+ | zk-.+ | .*state-store\..+)"
        r"| yarn\.node-(labels|attribute)\.fs-store\..+"
    ),
    "manager.lease": r"yarn\.nm\.liveness-monitor\.expiry-interval-ms",
    "manager.history": r"rm\.max-completed-applications",
    "node.address": r"nm\.(hostname | bind-host | address | webapp\.address)",
    "node.reserved_memory": r"nm\.resource\.detect-hardware-capabilities",
    "node.resources": r"nm\.resource\.(percentage-physical-cpu-limit | pcores-vcores-.+ | count-logical-processors-.+)",
    "node.limit_cpu": r"nm\.linux-container-executor\.cgroups\.strict-resource-usage",
    "node.share_account": r"nm\.linux-container-executor\.nonsecure-mode\..+",
    "node.isolation": (
        r"nm\.(container-executor\.class | linux-container-executor\..+ | pmem-check-enabled"
        r"| resource\.(memory|cpu)\..+)"
    ),
    "node.sample_interval": r"nm\.(container|resource)-monitor\.interval-ms",
    "node.reserved_disk": r"nm\.disk-health-checker\..+",
    "node.work_retention": r"nm\.delete\.debug-delay-sec",
    "node.aux_services.NAME": r"nm\.aux-services(\..+)?",
    "node.logs.retention": r"nm\.log\.retain-seconds | yarn\.log-aggregation\.retain-.+",
    "node.logs.limit": r"nm\.container-log-monitor\..+",
    "node.labels": r"nm\.node-labels\..+ | yarn\.node-labels\.configuration-type",
    "node.devices.listed": r"nm\.resource-plugins\.fpga\..+",
    "node.devices.scripts": r"nm\.pluggable-device-framework\..+",
    "node.images.mounts": r"nm\.runtime\.linux\.docker\.default-r[ow]-mounts",
    "node.images.engine": r"nm\.resource-plugins\.gpu\.docker-plugin.*",
}
_UNSUPPORTED = {
    _NO_KERBEROS: r".*(keytab|principal|delegation.token|spnego).*",
    _NO_ENCRYPTION: r".*\.https\.address.*",
    "Treadle has no timeline service": r"yarn\.timeline-service\..+ | .*system-metrics-publisher\..+",
    "logs stay on their nodes, and are not copied": r"nm\.remote-app-log-dir.* | .*log-aggregation.*",
    "Treadle does not limit virtual memory": r"nm\.vmem-.+",
    "tasks always outlive a restart of their agent": r"nm\.recovery\..+",
    "the agent finds GPUs through NVML": r"nm\.resource-plugins\.gpu\..+",
    "a container in an image has the host's network and process ids, and only its user's rights": (
        r"nm\.runtime\.linux\.docker\.(.*network.* | host-pid-.+ | privileged-.+ | capabilities | .*userremapping.*)"
    ),
    "it tunes Hadoop's own daemons": r".*(thread-?count|pool-size|threads-count|dispatcher\.).*",
}


def unsafe_keys(properties: Properties) -> dict[str, str]:
    """Those that are set to protect something, with what Treadle lacks for it."""
    values = {key: properties.trimmed(key, "") for key in _UNSAFE}
    return {
        key: lack
        for key, (harmless, lack) in _UNSAFE.items()
        if values[key] and not re.fullmatch(harmless, values[key], re.IGNORECASE | re.DOTALL)
    }


def judge_keys(properties: Properties, read: set[str], unsafe: dict[str, str]) -> tuple[YarnKey, ...]:
    """`read` are the keys that the loaders looked for."""
    verdicts = []
    for key, origin in properties.origins.items():
        place = origin.file, origin.line
        if key in unsafe:
            verdicts.append(YarnKey(key, "unsupported", unsafe[key], True, *place))
        elif not key.startswith("yarn."):
            continue
        elif key in read and key not in properties.ignored:
            note = "passed on to clients" if FOR_CLIENTS.fullmatch(key) else _note(_HONOURED, key)
            verdicts.append(YarnKey(key, "honoured", note, False, *place))
        elif note := _note(_BUILT_IN, f"{key}={properties.trimmed(key, '')}"):
            verdicts.append(YarnKey(key, "honoured", note, False, *place))
        elif setting := _note(_REPLACED, key):
            verdicts.append(YarnKey(key, "replaced", setting, False, *place))
        else:
            note = _note(_UNSUPPORTED, key) or properties.ignored.get(key, "")
            verdicts.append(YarnKey(key, "unsupported", note, False, *place))
    return tuple(verdicts)


def _note(table: dict[str, str], key: str) -> str:
    if key.startswith(f"{PREFIX}root."):  # most keys are, and no table has them
        return ""
    short = key.replace(NODE, "nm.", 1).replace(_MANAGER, "rm.", 1)
    return next((note for note, pattern in table.items() if re.fullmatch(pattern, short, re.VERBOSE)), "")
