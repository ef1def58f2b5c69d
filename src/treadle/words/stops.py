"""Why a task was warned or stopped, in words that follow 'it' or 'task 3'."""

from treadle.model.facts import StopCause

STOPPED: dict[StopCause, str] = {
    "done": "",
    "killed": "was killed",
    "preempted": "was preempted",
    "timeout": "reached its time limit",
    "drained": "had to leave its node",
    "device": "lost a device, which failed",
    "gang": "was stopped with the rest of its job",
    "requeued": "was requeued",
    "idle": "was stopped, as its GPUs were idle while another job waited",
}
WARNED: dict[StopCause | None, str] = {
    "preempted": "was warned of a preemption",
    "timeout": "was warned of its time limit",
    "drained": "was warned to leave its node",
    "idle": "was warned that its idle GPUs were wanted",
}
UNMET_DEPENDENCY = "it waited for job"  # begins the message of a job that was killed for that
