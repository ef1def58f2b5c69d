"""One reader a format, into jobs and nodes."""
