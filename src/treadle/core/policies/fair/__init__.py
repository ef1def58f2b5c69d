"""The queues, shares and limits of Hadoop's Fair scheduler."""
