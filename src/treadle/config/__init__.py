"""Loads treadle.toml and Hadoop's XML into settings, each of which remembers its file and line."""
