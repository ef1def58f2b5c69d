"""Evicts the tasks of nodes that the include and exclude files shut out, when `yarn rmadmin -refreshNodes` says."""

from treadle.manager.api import SHUT_OUT, ManagerApi, listed_as


class Decommissioner:
    """The manager drains such nodes by itself. This keeps the time at which each one's tasks must go."""

    def __init__(self, manager: ManagerApi) -> None:
        self._manager = manager
        self._deadlines_ms = manager.records("decommission", int)  # by node

    def busy_nodes(self) -> list[str]:
        nodes = self._manager.nodes()
        return [node.spec.name for node in nodes if node.containers and (node.drain or "").startswith(SHUT_OUT)]

    def begin(self, wait_ms: int, *, graceful: bool) -> None:
        """A negative wait is for ever. In a graceful one, a host's own in the exclude file comes first."""
        excluded = self._manager.settings.hosts.excluded
        for node in self.busy_nodes():
            own_ms = excluded.get(listed_as(excluded, node, self._manager.node_records()[node].address) or "")
            left_ms = own_ms if graceful and own_ms is not None else wait_ms
            if left_ms < 0:
                self._deadlines_ms.drop(node)
            else:
                self._deadlines_ms.put(node, self._manager.now_ms() + left_ms)
        self.sweep()

    def sweep(self) -> None:
        busy = self.busy_nodes() if self._deadlines_ms else []
        for node, deadline_ms in self._deadlines_ms.items():
            if node not in busy:
                self._deadlines_ms.drop(node)
            elif deadline_ms <= self._manager.now_ms():
                self._manager.evict(node)
                self._deadlines_ms.drop(node)
