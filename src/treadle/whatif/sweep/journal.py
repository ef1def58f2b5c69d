"""The replays that a sweep has finished, kept until it ends so that an interruption loses none."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import msgspec

import treadle
from treadle.model.summary import Summary
from treadle.model.workload import EqualDurations
from treadle.whatif.scenario import File, Scenario
from treadle.whatif.variant import Variant

VERSION = 1


def _plain(values: Sequence[int]) -> object:
    return [[values.each_ms], values.tasks] if isinstance(values, EqualDurations) else list(values)


def _encode(inputs: object) -> bytes:
    """The encoder's own `order` refuses a dict whose keys are numbers."""
    return msgspec.msgpack.encode(msgspec.to_builtins(inputs, enc_hook=_plain, order="deterministic"))


def read_entry(path: Path) -> Summary | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Summary)
    except (FileNotFoundError, msgspec.DecodeError):  # one that was cut short is replayed again
        return None


class SweepJournal:
    """One file a replay, named by a digest of all that went into it, so that no stale result can be picked up."""

    def __init__(self, folder: File | None, baseline: Scenario) -> None:
        self._folder = folder
        self._baseline = baseline
        inputs = (VERSION, treadle.__version__, baseline.workload, baseline.settings()) if folder else ()
        self._digest = sha256(_encode(inputs))
        self._paths: dict[tuple[str, ...], Path] = {}

    def recall(self, variant: Variant) -> Summary | None:
        if not self._folder:
            return None
        scenario = variant.of(self._baseline)
        digest = self._digest.copy()
        digest.update(_encode((scenario.settings(), scenario.mode, variant.nodes, variant.moves, variant.load)))
        path = self._paths[variant.changes] = Path(self._folder, f"{digest.hexdigest()}.json")
        return read_entry(path)

    def keep(self, variant: Variant, summary: Summary) -> None:
        if path := self._paths.get(variant.changes):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(summary))

    def discard(self) -> None:
        for path in self._paths.values():
            path.unlink(missing_ok=True)
