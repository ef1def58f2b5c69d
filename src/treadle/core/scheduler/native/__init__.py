"""Native placement: the best node and the very devices in the whole cluster, for any policy.

Every decision here follows from the present state alone. Caches only save work, so a rebuild changes nothing.
"""
