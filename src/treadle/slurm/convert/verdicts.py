"""What to say of a key of slurm.conf that no setting stands for."""

import re
from typing import NamedTuple


class KeyVerdict(NamedTuple):
    """`lost` is true if the cluster will behave differently for want of the key."""

    lost: bool
    reason: str


_AS_IT_IS = KeyVerdict(False, "Treadle behaves so already")
_OFF = KeyVerdict(False, "It is switched off, or sets no limit")
_UNKNOWN = KeyVerdict(True, "Treadle has no such setting")

# Patterns of key=value, in lower case. They come first, as their meaning depends on the value.
_BY_VALUE = {
    r"jobrequeue=1|disablerootjobs=yes|enforcepartlimits=(all|any|yes)|minnodes=1": _AS_IT_IS,
    r"state=(up|idle|unknown)|schedulertype=sched/backfill|selecttype=select/cons_t?res": _AS_IT_IS,
    r"(allow(groups|accounts|qos)|allocnodes|propagateresourcelimitsexcept)=all": _AS_IT_IS,
    r"propagateresourcelimits=none|selecttypeparameters=cr_(core|cpu)_memory": _AS_IT_IS,
    r"jobrequeue=0": KeyVerdict(True, "A job that loses its node is queued again, unless it has --no-requeue"),
    r"disablerootjobs=no": KeyVerdict(True, "Root may submit only with manager.allow_root"),
    r"enforcepartlimits=no": KeyVerdict(True, "A job beyond its partition's limits is refused at once"),
    r"selecttypeparameters=(?!.*memory).*": KeyVerdict(True, "Memory is always counted, and a job is held to its part"),
    r"prioritytype=priority/basic": KeyVerdict(True, "The user with the least share goes next, not the earliest job"),
    r"prioritydecayhalflife=0": KeyVerdict(True, "Past use cannot count for ever; set scheduler.half_life"),
    r"\w+=(0|no|off|(\w+/)?none|unlimited|infinite|-1|)": _OFF,
}
# Patterns of keys, by reason.
_NEEDLESS = {
    "It is about Slurm's own daemons, their files, messages and timers": (
        r"slurmctld\w+|slurmd\w+|slurmsched\w+|slurmuser|control\w+|backup\w+|auth\w+|cred\w+|crypto\w+|jobcredential\w+"
        r"|statesavelocation|plugindir|debugflags|logtimeformat|(message|tcp|eio|batchstart|getenv)timeout|treewidth"
        r"|communicationparameters|routeplugin|launch\w+|srunportrange|cachegroups|groupupdate\w+|fastschedule|port"
        r"|returntoservice|reconfigflags|epilogmsgtime|completewait|scheduler(port|parameters)|prioritycalcperiod"
        r"|(first|max)jobid|max(dbdmsgs|nodecount)|mpiparams|nodeaddr|bcast\w+|prologflags|tmpfs"
    ),
    "The manager keeps its own history and accounts of use": (
        r"accountingstorage(?!enforce)\w+|accountingstore\w+|jobacct\w+|acctgather\w+|jobcomp\w+|minjobage|trackwckey"
    ),
    "Each agent isolates its tasks by itself": r"proctracktype|taskplugin\w*|jobcontainertype",
    "Each agent measures its node; to offer less, set node.resources there": (
        r"cpus|procs|boards|sockets\w*|corespersocket|threadspercore|realmemory"
    ),
    "Each agent finds all its GPUs, and a type such as a100 must be words of their model": r"gres|grestypes",
    "It is only a label": r"reason|hidden|comment",
}
_LOST = {
    "Write accounts as [projects], and the shares and limits of accounts and QOS as queues": (
        r"accountingstorageenforce|(allow|deny)(accounts|qos)|qos|tresbillingweights"
    ),
    "Jobs go by their queue's and user's share, and then by --priority": (
        r"priority\w*|fairsharedampeningfactor|schedulertype"
    ),
    "Set guarantees and scheduler.preempt_for_guarantees, or let such jobs be --preemptible": r"preempt\w+|gracetime",
    "A job has CPUs to itself, and whole nodes only with --exclusive": r"selecttype|oversubscribe|shared",
    "A queue can limit what it and each user hold, but not the size of one job": r"(max|min)(nodes|mem\w+|cpusper\w+)",
    "Treadle has limits of its own, such as manager.max_user_jobs": r"max(jobcount|arraysize|stepcount|taskspernode)",
    "Treadle enforces memory and Slurm did not, so a job gets its CPUs' part of the node's": r"defmem\w+",
    "It is a pattern; give node.prolog.command or node.epilog.command one script that runs them all": r"prolog|epilog",
    "Only node.prolog and node.epilog run around a job; manager.hook hears of each": r"\w*(prolog|epilog)\w*",
    "Mail goes through an SMTP server; set notifications.mail.server and domain": r"mail\w+",
    "Use node.health.command, which drains the node if it fails": r"healthcheck\w+",
    "Set node.resources on those nodes": r"memspeclimit|corespeccount|cpuspeclist",
    "Set node.name on those nodes": r"nodehostname",
    "Use treadle drain once those nodes have joined": r"state|downnodes",
    "Treadle packs by its own rules; a rack can stand for a switch": r"weight|lln|topology\w+|selecttypeparameters",
    "Treadle does not switch nodes on or off": r"(suspend|resume)\w+|rebootprogram|power\w+",
    "Licenses are not counted; give the nodes that may use one the attribute license.NAME": r"licenses",
    "Give srun --mpi=pmi2, or use mpirun": r"mpidefault",
}


def verdict_on(key: str, value: str) -> KeyVerdict:
    pair = f"{key}={value}".lower()
    found = [verdict for pattern, verdict in _BY_VALUE.items() if re.fullmatch(pattern, pair)]
    for lost, patterns in ((False, _NEEDLESS), (True, _LOST)):
        found += [KeyVerdict(lost, reason) for reason, pattern in patterns.items() if re.fullmatch(pattern, key)]
    return found[0] if found else _UNKNOWN
