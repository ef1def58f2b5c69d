"""Treadle's own policy: weighted queues, and users who share each by dominant resource."""
