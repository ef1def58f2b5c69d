"""Reads what people write about attributes: expressions, placements and mappings. Each raises InputError."""
