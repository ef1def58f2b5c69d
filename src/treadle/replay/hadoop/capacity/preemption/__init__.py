"""The Capacity scheduler's monitor, which takes containers back a little at a time."""
