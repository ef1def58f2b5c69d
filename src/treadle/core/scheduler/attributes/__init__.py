"""One pure table of the attributes of hosts and devices, with an index that answers expressions."""
