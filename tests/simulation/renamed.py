"""What the simulation uses that has another name in release 0.1.0, which is simulated too."""

from pkgutil import resolve_name


def _either(name, old_name):
    try:
        return resolve_name(f"treadle.{name}")
    except (ImportError, AttributeError):
        return resolve_name(f"treadle.{old_name}")


Dependency = _either("model.job:Dependency", "model.jobs:Dependency")
LocalContainer = _either("agent.container:LocalContainer", "agent.container:Container")
ProcessTree = _either("agent.isolation.process_tree:ProcessTree", "agent.isolation.family:Family")
WatchedProcess = _either("agent.subprocesses:WatchedProcess", "agent.children:Watched")
watchdog = _either("agent.lease_watchdog:", "agent.warden:")
