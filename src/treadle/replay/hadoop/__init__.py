"""YARN mode: a twin of Hadoop's ResourceManager, which offers one node at a time, at that node's heartbeat."""
