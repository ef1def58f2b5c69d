"""Polls a ResourceManager, and keeps what it says in a folder that replay reads."""
