"""treadle.toml and Hadoop's XML, into settings that remember their key, file and line."""
