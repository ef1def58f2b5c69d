"""The calls that the manager makes to an extension, such as YARN's. `api.py` has those that go the other way."""

from collections.abc import Sequence
from typing import NamedTuple

from treadle.manager.job import ManagedJob
from treadle.manager.records import Allocation
from treadle.model.facts import JobState
from treadle.model.nodes import NodeSpec
from treadle.protocol.agent import Exit


class Verdict(NamedTuple):
    """What the end of an allocation's main step means."""

    exit: Exit  # as the core is to hear it
    job_state: JobState | None = None  # in which the whole job now ends
    job_message: str = ""
    released: Sequence[int] = ()  # other tasks of the job, for which it now has no use


class Extension:
    """Submits jobs, and starts the main step of each of their allocations when it chooses.

    It lasts for as long as its manager leads. It hears only of its own jobs, and always in time for its records to be
    stored in the same commit as the change.
    """

    keeps_awake = False  # whether a private manager must stay, though it has no job

    async def open(self) -> None:
        """The manager has become the leader."""

    async def close(self) -> None:
        """The manager is the leader no more."""

    def granted(self, allocation: Allocation) -> None:
        """Nothing runs in it until `ManagerApi.launch`."""

    def ended(self, allocation: Allocation, exit: Exit) -> Verdict:
        return Verdict(exit)

    def job_ended(self, job: ManagedJob) -> None:
        pass

    def describe_node(self, spec: NodeSpec) -> NodeSpec:
        """The node as the core is to know it."""
        return spec

    def node_connected(self, node: str) -> None:
        pass

    def receive(self, node: str, body: bytes) -> None:
        """Takes a message from the extension's side on that node."""
