"""Which settings shape the reading of a trace, and which of those a trace gave no occasion to use."""

from typing import Any

from treadle.model.settings.replay import ReplaySettings
from treadle.traces.rows import name_and_unit

READING_SETTINGS = (
    *("node_size", "container_size", "master_size", "label", "sizes_from_properties", "baseline", "time_zone"),
    *("date_order", "demand", "idle_ms", "task_duration_ms", "block_mib", "reduce_input_mib", "per_second_mib"),
    *("task_startup_ms", "max_expansion"),
)


class WatchedSettings:
    """Stands for the settings, and keeps each one that is looked up."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(self._settings, name))

    def unused(self) -> list[str]:
        """The keys of those that were set, and never looked up."""
        usual = ReplaySettings()
        changed = (name for name in READING_SETTINGS if getattr(self._settings, name) != getattr(usual, name))
        return [f"replay.{name_and_unit(name)[0]}" for name in changed if name not in vars(self)]
