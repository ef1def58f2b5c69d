"""The Python client, which starts the private manager when there is none."""
