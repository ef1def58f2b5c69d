"""A made-up cluster. Its manager and scheduler are the real ones; its nodes, devices, users and jobs are not."""
