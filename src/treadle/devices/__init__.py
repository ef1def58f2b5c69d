"""The plugin interface, and one file a vendor."""
