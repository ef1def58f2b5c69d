"""All that is known of one job, for its owner and admins; and submitting it again."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from treadle.model.bounds import Name, Text
from treadle.model.consumption import Consumption, Suggestion
from treadle.protocol import views
from treadle.protocol.request import Request

MOST_SHOWN = 10_000


class JobReport(Struct, frozen=True):
    """Its variables are left out, as they often hold secrets."""

    job: views.Job  # for a whole array, `tasks` counts its elements
    command: tuple[str, ...]  # with a script, the first word is only its name
    script: bytes | None
    folder: str
    stdout: str  # a path, or a pattern if there are several; empty if the nodes keep the output
    stderr: str
    options: tuple[str, ...]  # as words of `treadle submit`, or for a batch job of `sbatch`
    batch: bool
    used: Consumption
    suggestions: list[Suggestion]
    runs: list[views.Run]  # in an array, each has its element's index as its task
    more_runs: int  # that were left out
    elements: list[views.Job]  # of a whole array


class ShowJob(Request[JobReport], frozen=True):
    """Gives a job's record. Past `limit`, attempts and elements that went wrong are chosen first."""

    job: Name
    limit: Annotated[int, Meta(ge=0, le=MOST_SHOWN)] = 100


class Resubmit(Request[views.Job], frozen=True):
    """Submits one of the caller's jobs again, as a new one. Sent again with the same `key`, it gives the same job."""

    job: Name
    key: Name = ""
    # New values for fields of `Submit`, by paths such as "program.env". Objects are merged.
    patch: dict[str, Any] = field(default_factory=dict)
    arguments: tuple[Text, ...] = ()  # after those that it had
    inherit_env: bool = True  # whether it keeps the variables that it had
