"""The request that queues a job. It is apart from the others so that `treadle run` can send it before loading them."""

from typing import TYPE_CHECKING

from treadle.model.bounds import Name
from treadle.model.job import JobRequest
from treadle.protocol.batch import BatchJob
from treadle.protocol.program import Program
from treadle.protocol.request import Request

if TYPE_CHECKING:
    from treadle.protocol.views import Job


class Submit(Request["Job"], JobRequest, frozen=True):
    """Queues a job. Sent again with the same `key`, it gives the same job."""

    program: Program
    key: Name = ""
    attached: bool = False  # the job is killed when nobody is left following its output
    keyboard: bool = False  # is where its input comes from, so a retry can do without
    batch: BatchJob | None = None

    @classmethod
    def reply_type(cls) -> "type[Job]":
        from treadle.protocol.views import Job

        return Job

    @property
    def has_one_task(self) -> bool:
        return max(self.tasks or 1, len(self.indexes), len(self.arguments)) == 1 and not self.placing.hadoop_spec
