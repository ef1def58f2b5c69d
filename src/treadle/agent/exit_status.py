"""Works out how a container ended: its exit code, its cause, and a message that follows 'it' or 'task 3'."""

import signal

from treadle.agent.folder import LaunchRecord
from treadle.agent.freezer import awake_ms
from treadle.agent.isolation import images
from treadle.agent.process import LONGEST_FAILURE, Process
from treadle.protocol.agent import Exit
from treadle.words.amounts import memory

AFTER_THAW_MS = 60_000  # a failure this soon is the node's: the task's timeouts ran out while it was frozen
SHUT_DOWN = Exit(None, "was stopped when its node shut down", cause="node_failure")
_KILLED = 128 + signal.SIGKILL
_MORE_MEMORY = "ask for more with --memory"


async def exit_status(record: LaunchRecord, process: Process, *, stopped: bool) -> Exit:
    status, code = process.folder.lines(), process.exit_code()
    if "lapsed" in status:  # whatever the code: a shell may see its child die, and exit before its own turn
        return Exit(None, "was killed after its node's lease ran out", cause="node_failure")
    if "shutdown" in status:  # whatever the code: a program may save its state and exit with 0
        return SHUT_DOWN
    if "condemned" in status:
        return Exit(_KILLED, status["condemned"])
    if "fault" in status:
        return Exit(None, f"could not start: {status['fault']}", cause="node_failure")
    if code is None:
        return Exit(None, "was lost; its node may have restarted", cause="node_failure")
    if unwritten := process.folder.lines("notes").get("unwritten"):
        return Exit(code or 1, f"could not write its output to {unwritten[:LONGEST_FAILURE]}")
    out_of_memory = await _out_of_memory_message(record, 0 if code else int(status.get("exec-oom-kills", 0)))
    if code == 0 and out_of_memory:  # the kernel killed a child, and its shell went on
        return Exit(_KILLED, out_of_memory, "out_of_memory")
    if code == 0:
        return Exit(0, "wrote output that its node could not store" if process.lost_output else "")
    if failure := process.failure():
        return Exit(code, f"could not start: {failure}", cause="not_started")
    if "thawed" in status and awake_ms() - int(status["thawed"]) < AFTER_THAW_MS and not stopped:
        return Exit(code, f"exited with code {code} just after it was thawed", cause="node_failure")
    if out_of_memory:
        return Exit(code, out_of_memory, "out_of_memory")
    if record.cgroup and record.cgroup.ran_out_of_processes():
        return Exit(code, too_many_processes(record))
    return Exit(code, _in_image(record, code) if record.engine_isolates and not stopped else "")


async def _out_of_memory_message(record: LaunchRecord, others_kills: int) -> str:
    granted_mib = record.launch.size.memory_mib
    if images.has_own_cgroup(record) and await images.ran_out_of_memory(record):
        return f"ran out of memory, with {memory(granted_mib)} granted; {_MORE_MEMORY}"
    if not (cgroup := record.cgroup) or cgroup.oom_kills() <= others_kills:
        return ""
    peak_mib = cgroup.peak_memory_mib() or granted_mib
    advice = _MORE_MEMORY if peak_mib >= 0.9 * granted_mib else "its node had no more"
    return f"ran out of memory at {memory(peak_mib)}, with {memory(granted_mib)} granted; {advice}"


def too_many_processes(record: LaunchRecord) -> str:
    return f"reached the limit of {record.max_processes:,} processes and threads (node.max_processes)"


def _in_image(record: LaunchRecord, code: int) -> str:
    if code == _KILLED and images.has_own_cgroup(record):  # which has gone, with its figures
        granted = memory(record.launch.size.memory_mib)
        return f"was killed, most likely for outgrowing the {granted} granted; {_MORE_MEMORY}"
    if code == images.ENGINE_FAILED:
        return f"could not start in the image {record.launch.program.image}; its log says why"
    return ""
