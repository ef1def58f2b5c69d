"""Hadoop's configuration files, into settings."""
