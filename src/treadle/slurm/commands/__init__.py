"""One module for each command, with a `main(words) -> exit code`."""
