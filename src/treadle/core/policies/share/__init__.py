"""Treadle's own policy: weights, guarantees and limits, from treadle.toml."""
