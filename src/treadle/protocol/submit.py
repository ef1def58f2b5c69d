"""The request that queues a job. It is apart from the others so that `treadle run` can send it before loading them."""

from treadle.model.bounds import Name
from treadle.model.job import JobRequest
from treadle.protocol import views
from treadle.protocol.batch import BatchJob
from treadle.protocol.program import Program
from treadle.protocol.request import Request


class Submit(Request[views.Job], JobRequest, frozen=True):
    """Queues a job. Sent again with the same `key`, it gives the same job."""

    program: Program
    key: Name = ""
    attached: bool = False  # the job is killed when nobody is left following its output
    keyboard: bool = False  # is where its input comes from, so a retry can do without
    batch: BatchJob | None = None

    @property
    def has_one_task(self) -> bool:
        return max(self.tasks or 1, len(self.indexes), len(self.arguments)) == 1 and not self.placing.hadoop_spec
