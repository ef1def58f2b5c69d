"""Reads what people write about attributes: expressions, placements and mappings. Each raises InputError."""

from treadle.model.syntax.expression import parse_expression
from treadle.model.syntax.mappings import attributes_from, parse_attributes, parse_mappings
from treadle.model.syntax.placement import PlacedTasks, parse_placement

__all__ = [
    "PlacedTasks",
    "attributes_from",
    "parse_attributes",
    "parse_expression",
    "parse_mappings",
    "parse_placement",
]
