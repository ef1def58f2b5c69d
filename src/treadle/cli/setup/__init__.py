"""Commands that set a cluster up, and its daemons."""
