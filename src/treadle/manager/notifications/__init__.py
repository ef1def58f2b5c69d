"""Mail and chat messages for users. `notifier` decides what to say, `outbox` keeps it, and `channels` send it."""
