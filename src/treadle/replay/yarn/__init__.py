"""YARN mode: the world around Hadoop's placers, on a virtual clock."""
