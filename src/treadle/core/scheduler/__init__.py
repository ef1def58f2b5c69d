"""Turns asks into containers: cluster state, the scheduling pass, node selection, backfill and preemption."""
