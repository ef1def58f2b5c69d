"""Commands that replay recorded work."""
