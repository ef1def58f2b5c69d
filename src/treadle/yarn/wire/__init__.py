"""Hadoop's formats: its RPC, its messages and its credentials."""
