"""What a configuration really allows, found by trying jobs on its own policy."""
