"""The one wording of reasons, amounts and durations."""
