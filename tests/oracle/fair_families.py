"""Scenarios for the features of the Fair scheduler that the plain families lack."""

FAMILIES = {}
