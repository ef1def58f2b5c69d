"""What an agent that has not been upgraded yet cannot be asked.

It would hang up on a message that it cannot decode, and would pass over a field that it does not know. So whatever
is added to the protocol, and must not be passed over, needs a case here and a higher `REVISION`.
"""

from treadle.protocol import agent


def beyond(revision: int, message: agent.Message) -> str:
    """What the message asks for that an agent of this revision lacks, if anything."""
    if revision >= agent.REVISION:
        return ""
    match message:
        case agent.Launch() if message.extension not in ("", "yarn") or message.program.warn_target != "program":
            return "batch scripts"
        case agent.Launch(extension="yarn") if message.program.image:
            return "YARN's images"
        case agent.StartStep(parallel=True):
            return "parallel steps"
        case agent.StartStep(ssh=True):
            return "ssh"
        case agent.Signal():
            return "signals"
        case agent.ListLogs() | agent.ReadLogFile():
            return "YARN's log files"
    return ""
