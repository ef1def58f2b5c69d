"""Treadle's own settings, from treadle.toml and `--set`."""
