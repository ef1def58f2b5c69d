"""Reads files and folders of any known format into one workload, whose clock starts at 0."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from treadle.model.errors import InputError, blaming
from treadle.model.nodes import NodeSpec
from treadle.model.settings.replay import ReplaySettings
from treadle.model.workload import RecordedJob, Workload
from treadle.traces import cluster, formats, site_limits
from treadle.traces.source import Source, located, opened
from treadle.traces.times import FIRST_DATE_MS
from treadle.traces.trace import Trace
from treadle.traces.window import shift, starting_at, use_before

ReadProgress = Callable[[int, int], object]  # told the bytes read so far, and the bytes in all
# Files that lie beside traces, and are read by other means.
_COMPANIONS = (
    "*_conf.xml*",
    "*-site.xml",
    "*-scheduler.xml",
    "resource-types.xml",
    "treadle.toml",
    "collect.*",
    "appstatus_*",
)
_RESULTS = (b"job_id,queue,user,submit_ms,", b"job_id,kind,node,", b"queue,share_memory_mib,")


def read_workload(
    paths: Sequence[Path],
    nodes: str | Path | None,
    settings: ReplaySettings,
    *,
    strict: bool = False,
    format: str | None = None,
    start: str | None = None,
    end: str | None = None,
    progress: ReadProgress | None = None,
) -> Workload:
    """`nodes` is a file or the short form. `start` and `end` are dates, or times from the trace's start."""
    trace = Trace(settings, strict)
    jobs = _read(paths, nodes, format, trace, progress)
    baseline_ms = _rebase(jobs, trace, clamp=start is None)
    start_ms, end_ms = (
        _window_bound_ms(flag, text, baseline_ms, trace) for flag, text in (("--from", start), ("--to", end))
    )
    if start_ms is not None and end_ms is not None and end_ms <= start_ms:
        raise InputError(f"--to {end} is not after --from {start}")
    arrivals = _arrivals(jobs, baseline_ms, trace) if start or end else ""
    jobs = sorted((job for job in jobs if end_ms is None or job.submit_ms < end_ms), key=lambda job: job.submit_ms)
    skipped_use = [] if start_ms is None else use_before(start_ms, jobs, baseline_ms)
    if start_ms is not None:
        jobs, baseline_ms = list(starting_at(start_ms, jobs)), baseline_ms + start_ms
    if not any(job.spec.stages for job in jobs):
        raise InputError(f"no job was waiting or running between --from and --to; {arrivals}", paths[0])
    workload = _workload(jobs, baseline_ms, trace)
    return replace(workload, site_limits=site_limits.suggested(workload.jobs), skipped_use=skipped_use)


def read_tasks(paths: Sequence[Path], nodes: str | Path | None, settings: ReplaySettings) -> Workload:
    """Every job in file order, even those that never ran, for `treadle fill`. Their times are meaningless."""
    trace = Trace(settings, timeless=True)
    return _workload(_read(paths, nodes, None, trace, None), 0, trace)


def read_nodes(
    nodes: str | Path,
    settings: ReplaySettings,
    warn: Callable[[str], object] = str,
    note: Callable[[str], object] = str,
) -> list[NodeSpec]:
    """From a file, a folder or the short form."""
    on_disk = os.path.exists(nodes)  # noqa: PTH110 (pathlib's raises for a description too long to be a path)
    try:
        if isinstance(nodes, str) and cluster.SHORT_FORM.fullmatch(nodes.split("+")[0]) and not on_disk:
            return cluster.within_limits(cluster.parse_nodes(nodes, settings))
        trace = Trace(settings)
        _read_files([Path(nodes)], None, trace, None, for_nodes=True)
        hosts = cluster.named_hosts(trace).items()
        found = cluster.listed_nodes(trace) or [NodeSpec(host, settings.node_size, rack) for host, rack in hosts]
        if not found:
            raise InputError("it lists no node")
        for warning in _counted(trace.warnings):
            warn(warning)
        for text in _counted(trace.notes) if trace.nodes else ():
            note(text)
        return cluster.within_limits(found)
    except InputError as error:
        raise InputError(error.cause, error.file or (nodes if on_disk else "--nodes"), error.place) from None


def _read(
    paths: Sequence[Path], nodes: str | Path | None, format: str | None, trace: Trace, progress: ReadProgress | None
) -> list[RecordedJob]:
    if nodes:
        trace.given_nodes = {node.name: node for node in read_nodes(nodes, trace.settings, trace.warn, trace.note)}
    _read_files(paths, format and formats.named(format), trace, progress)
    jobs = [entry.job for entry in trace.entries.values()]
    if not any(job.spec.stages for job in jobs):
        hint = "; a list of nodes goes after --nodes, beside a trace" if trace.nodes else ""
        hint += "".join(f"; {warning}" for warning in _counted(trace.warnings)[:1])
        raise InputError("it holds no job with a task to replay" if jobs else f"it holds no jobs{hint}", paths[0])
    return jobs


def _read_files(
    paths: Sequence[Path], format: str | None, trace: Trace, progress: ReadProgress | None, for_nodes: bool = False
) -> None:
    files = {file: file == path for path in map(Path, paths) for file in _files(path)}
    wanted = [file for file in files if len(files) == 1 or not any(map(file.match, _COMPANIONS))]
    done, total = 0, sum(file.stat().st_size for file in wanted if file.is_file())
    unknown = []

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    for file in wanted:
        with opened(file, trace.settings.max_expansion, advance) as source:
            name = (files[file] and format) or formats.detect(source) or format
            if for_nodes and name in ("csv", None) and files[file] and re.match(rb"[^{]*[,;|\t]", source.head()):
                name = "nodes"
            if packing := formats.packing(source):
                if files[file]:
                    raise InputError(f"this is packed with {packing}, which is not read; unpack it first")
                trace.warn(f"files passed over, as they are packed with {packing}: {{}}; unpack them first")
            elif not files[file] and source.head().startswith(_RESULTS):
                trace.warn("tables in the folder that hold an earlier replay's results, and are passed over: {}")
            elif name and source.head().strip():
                _read_file(name, source, trace, in_folder=not files[file])
            elif files[file]:
                source.head()[:2].decode()
                raise InputError(_UNKNOWN[for_nodes] if source.head().strip() else "the file is empty")
            else:
                unknown.append(file.name)
    if unknown:
        listed = ", ".join(unknown[:3]) + (f" and {len(unknown) - 3:,} more" if len(unknown) > 3 else "")
        trace.warn(f"files passed over, as they are in no known format: {listed}")
    try:
        trace.finish()
    except InputError as error:
        raise InputError(error.cause, error.file or paths[0], error.place) from None


def _read_file(format: str, source: Source, trace: Trace, in_folder: bool) -> None:
    """In a folder, a .jhist file that is cut off draws only a warning, as its job may still be running."""
    try:
        with located(source):
            formats.read(format, source, trace)
    except InputError as error:
        if not (in_folder and format == "jhist" and "cut off" in error.cause) or trace.strict:
            raise
        trace.warn(f"{source.path.name} is left out: {error.cause}")


_UNKNOWN = (
    f"this is not a trace in a known format; --format can name one of {', '.join(formats.FORMATS)}",
    "this is not a list of nodes in a known format",
)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    inside = (file for file in path.rglob("*") if file.is_file())
    return sorted(file for file in inside if not any(part[0] == "." for part in file.relative_to(path).parts))


def _rebase(jobs: list[RecordedJob], trace: Trace, clamp: bool) -> int:
    """Moves the jobs' times to start at 0, and returns the offset. Dated and undated traces are moved separately."""
    dated = [job for job in jobs if job.submit_ms >= FIRST_DATE_MS]
    undated = [job for job in jobs if job.submit_ms < FIRST_DATE_MS]
    baseline_ms = 0
    for group in filter(None, (undated, dated)):
        if trace.settings.baseline is not None and group is (dated or undated):
            baseline_ms = trace.settings.baseline
        elif group is dated or not trace.from_zero:
            baseline_ms = min([job.submit_ms for job in group if job.spec.stages] or [0])
        for job in group:
            shift(job, baseline_ms)
            if job.submit_ms < 0 and clamp and job.spec.stages:
                shift(job, job.submit_ms)
                trace.warn("jobs submitted before the baseline, which start at 0 instead: {}")
    return baseline_ms


def _window_bound_ms(flag: str, text: str | None, baseline_ms: int, trace: Trace) -> int | None:
    if text is None:
        return None
    with blaming(flag):
        time_ms = trace.times.parse_ms(text.strip())
    if time_ms >= FIRST_DATE_MS > baseline_ms:
        raise InputError("the trace has no dates; give a time from its start, such as 2h", flag)
    return time_ms - baseline_ms if time_ms >= FIRST_DATE_MS else time_ms


def _arrivals(jobs: list[RecordedJob], baseline_ms: int, trace: Trace) -> str:
    first, last = (trace.times.text(baseline_ms + end(job.submit_ms for job in jobs)) for end in (min, max))
    return f"its jobs arrive from {first} to {last}"


def _workload(found: list[RecordedJob], baseline_ms: int, trace: Trace) -> Workload:
    ids = {job.spec.id for job in found}
    left_out: Counter[str] = Counter()
    for entry in trace.entries.values():
        if entry.job.spec.id in ids:
            if entry.left_out:
                left_out.update(entry.left_out)
            if entry.note and entry.job.spec.stages:
                trace.note(entry.note)
    jobs = [job for job in found if job.spec.stages]
    if empty := [job.spec.id for job in found if not job.spec.stages]:
        trace.warn(f"jobs left out, as they ran no task: {len(empty):,}, such as {empty[0]}")
    _settle_ids(jobs, trace)
    nodes = list(trace.given_nodes.values()) or cluster.within_limits(cluster.own_nodes(jobs, trace))
    for key in trace.used_settings.unused():
        trace.warn(f"{key} changes nothing in this trace")
    return Workload(
        jobs,
        nodes,
        dict(left_out),
        _counted(trace.notes),
        _counted(trace.warnings),
        baseline_ms,
        sum(job.recorded_mib_ms or 0 for job in found),
        trace.placed,
        [replace(use, start_ms=use.start_ms - baseline_ms, end_ms=use.end_ms - baseline_ms) for use in trace.queue_use],
        snapshot=trace.snapshot,
        spent=trace.spent or [],
        pooled=trace.pooled,
    )


def _settle_ids(jobs: list[RecordedJob], trace: Trace) -> None:
    """Numbers repeated ids, and frees jobs that would wait for one that is not replayed."""
    ids = {job.spec.id for job in jobs}
    uses: Counter[str] = Counter()
    for job in jobs if len(ids) < len(jobs) else [job for job in jobs if job.spec.after]:
        id = name = job.spec.id
        uses[id] += 1
        while uses[id] > 1 and (name := f"{id}#{uses[id]}") in ids:
            uses[id] += 1
        after = tuple(each for each in job.spec.after if each.job in ids)
        if name != id:
            trace.note("Jobs with a repeated id, numbered as in id#2: {}.")
        if after != job.spec.after:
            missing = next(each.job for each in job.spec.after if each.job not in ids)
            trace.warn(f"job {id} does not wait for {missing}, which is not among the jobs replayed")
        if name != id or after != job.spec.after:
            job.spec = replace(job.spec, id=name, after=after)


def _counted(texts: Counter[str]) -> list[str]:
    return [text.replace("{}", f"{count:,}") for text, count in texts.items()]
