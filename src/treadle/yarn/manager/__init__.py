"""The manager's side: it answers every call of YARN's, also those that were made to a node."""
