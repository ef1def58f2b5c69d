"""What `scontrol show` prints: records of Key=value, a few to a line."""

from collections.abc import Iterator, Sequence
from functools import partial

from treadle.model.hostlist import compress
from treadle.model.resources import Resources
from treadle.protocol.accounting import RunRecord
from treadle.slurm.columns import billed_tres, moment, span, tres
from treadle.slurm.job_fields import JOB_FIELDS, NULL, details, end_ms, exit_status, size
from treadle.slurm.mail import mail_types
from treadle.slurm.node_fields import Host, NodeSet, gres, gres_used
from treadle.words.text import printable


def print_record(lines: Iterator[str], *, one_line: bool) -> None:
    print((" " if one_line else "\n   ").join(map(printable, lines)), end="\n" if one_line else "\n\n")


def job_lines(job: RunRecord, *, detailed: bool) -> Iterator[str]:
    say = partial(JOB_FIELDS.fill, row=job)
    options, element = details(job).options, job.element
    array = say(" ArrayJobId={F} ArrayTaskId={K}") if element else ""
    throttle = f" ArrayTaskThrottle={element.max_running}" if element and element.max_running else ""
    yield f"JobId={job.id}{array}{throttle} JobName={job.name}"
    yield say("UserId={u}({U}) GroupId={g}({G}) MCS_label=N/A")
    yield say("Priority={Q} Nice={y} Account={a} QOS={q}")
    yield say("JobState={T} Reason={r} Dependency={E}")
    exit_code = "{}:{}".format(*exit_status(job))
    yield say("Requeue={requeue} Restarts={restartcnt} BatchFlag={batchflag} Reboot=0 ExitCode=") + exit_code
    yield f"RunTime={span(job.elapsed_ms, padded=True)} TimeLimit={span(job.time_limit_ms, padded=True)} TimeMin=N/A"
    yield f"SubmitTime={moment(job.submit_ms)} EligibleTime={moment(job.eligible_ms)}"
    yield f"StartTime={moment(job.start_ms)} EndTime={moment(end_ms(job))} Deadline=N/A"
    yield say("Partition={P}")
    yield f"ReqNodeList={options.get('nodelist', NULL)} ExcNodeList={options.get('exclude', NULL)}"
    yield say("NodeList={N}")
    if job.nodes:
        yield say("BatchHost={B}")
    yield say("NumNodes={D} NumCPUs={C} NumTasks={numtasks} CPUs/Task={cpus-per-task} ReqB:S:C:T=0:0:*:*")
    yield say("TRES={tres}")
    if detailed and job.nodes:
        devices = say("{b}").replace("gres:", "").replace("N/A", "")
        yield f"  Nodes={compress(job.nodes)} Mem={size(job).memory_mib // job.node_count} GRES={devices}"
    yield say("MinCPUsNode={c} MinMemory" + ("CPU" if "mem-per-cpu" in options else "Node") + "={m} MinTmpDiskNode={d}")
    yield say("Features={f} DelayBoot=00:00:00")
    yield say("OverSubscribe={h} Contiguous=0 Licenses={W} Network=(null)")
    if job.details:
        yield from map(say, ("Command={o}", "WorkDir={Z}", *["Comment={k}"] * ("comment" in options)))
        yield from map(say, ("StdErr={stderr}", "StdIn={stdin}", "StdOut={stdout}"))
    for line in map(say, ("TresPerJob={tres-per-job}", "TresPerNode={b}", "TresPerTask={tres-per-task}")):
        if not line.endswith("=N/A"):
            yield line
    if types := mail_types(details(job).notify):
        yield f"MailUser={details(job).mail_to or job.user} MailType={types}"


def node_lines(host: Host, partitions: Sequence[NodeSet], *, detailed: bool) -> Iterator[str]:
    node = host.node
    state = "DOWN+NOT_RESPONDING" if node.state == "down" else host.load.upper() + "+DRAIN" * (node.state != "up")
    yield f"NodeName={node.name} CoresPerSocket=1"
    yield f"CPUAlloc={host.used_cpus} CPUEfctv={host.cpus} CPUTot={host.cpus} CPULoad=N/A"
    yield f"AvailableFeatures={host.features}"
    yield f"ActiveFeatures={host.features}"
    yield f"Gres={gres(host)}"
    if detailed:
        yield f"GresUsed={gres_used(host)}"
    yield f"NodeAddr={node.address} NodeHostName={node.name}"
    total_mib, used_mib = node.total.memory_mib, host.used.memory_mib
    yield f"RealMemory={total_mib} AllocMem={used_mib} FreeMem={total_mib - used_mib} Sockets={host.cpus} Boards=1"
    yield f"State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner={node.only_user or 'N/A'} MCS_label=N/A"
    if names := [partition.name for partition, _ in partitions if node.name in partition.nodes]:
        yield f"Partitions={','.join(names)}"
    yield f"CfgTRES={billed_tres(node.total)}"
    yield f"AllocTRES={','.join(tres(host.used))}"
    if node.state != "up":
        yield f"Reason={host.reason}"


def partition_lines(line: NodeSet) -> Iterator[str]:
    partition, hosts, settings = *line, line.partition.settings
    total = Resources.total(host.node.total for host in hosts)
    yield f"PartitionName={partition.name}"
    yield f"AllocNodes=ALL Default={'YES' if settings.default else 'NO'} QoS=N/A"
    yield f"DefaultTime={span(settings.default_time_ms, padded=True, unlimited='NONE')} Hidden=NO"
    yield f"MaxNodes=UNLIMITED MaxTime={span(settings.max_time_ms, padded=True)} MinNodes=0 MaxCPUsPerNode=UNLIMITED"
    yield f"Nodes={compress(host.node.name for host in hosts) or NULL}"
    yield f"State=UP TotalCPUs={sum(host.cpus for host in hosts)} TotalNodes={len(hosts)}"
    per_cpu_mib, per_node_mib = settings.default_memory_per_cpu_mib, settings.default_memory_per_node_mib
    default = f"DefMemPerCPU={per_cpu_mib}" if per_cpu_mib else f"DefMemPerNode={per_node_mib or 'UNLIMITED'}"
    yield f"{default} MaxMemPerNode=UNLIMITED"
    yield f"TRES={billed_tres(total, len(hosts))}"
