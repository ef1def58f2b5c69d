"""The one way in: files and overrides, into settings."""

from collections.abc import Sequence
from pathlib import Path

from treadle.model.settings import Settings


def load_settings(paths: Sequence[Path] = (), overrides: Sequence[str] = (), groups: Path | None = None) -> Settings:
    if not paths:
        return Settings()
    from treadle.config.hadoop.load import read_hadoop

    return read_hadoop(paths, dict(override.split("=", 1) for override in overrides))
