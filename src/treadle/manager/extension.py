"""How a part that the manager knows nothing of, such as YARN's, drives the jobs whose masters ask for their tasks."""

from treadle.core.events import Ended, Event
from treadle.manager.job import Job
from treadle.manager.records import Run
from treadle.model.nodes import NodeSpec
from treadle.protocol.agent import Launch


class Extension:
    """Lasts one term. This one does nothing. What it must remember goes into `Annex` records."""

    keeps_awake = False  # a private manager

    async def open(self) -> None:
        """The manager is in charge."""

    async def close(self) -> None:
        pass

    def granted(self, run: Run) -> None:
        """Called, like `ending` and `job_ended`, in time for its own records to be stored with the change."""

    def launch(self, run: Run) -> Launch | None:
        """None while the job's master has yet to say what is to run."""
        return None

    def ending(self, ended: Ended) -> list[Event]:
        """What the core is to hear of a container's end."""
        return [ended]

    def job_ended(self, job: Job) -> None:
        pass

    def described(self, spec: NodeSpec) -> NodeSpec:
        """The node as the core is to know it."""
        return spec

    def welcomed(self, node: str) -> None:
        pass

    def hear(self, node: str, body: bytes) -> None:
        """Takes an `Aside`."""
