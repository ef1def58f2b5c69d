"""Runs a task in an image, through Podman or Docker."""

from treadle.agent.record import Record


def remove_now(record: Record) -> None:
    raise NotImplementedError
