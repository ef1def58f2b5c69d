"""One pure table of the attributes of hosts and devices, with an index that answers expressions."""

from treadle.core.scheduler.attributes.table import AttributeTable

__all__ = ["AttributeTable"]
