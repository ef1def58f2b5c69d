"""Scenarios for the features of the Capacity scheduler that the plain families lack."""

FAMILIES = {}
