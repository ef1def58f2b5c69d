"""Finds the first of many values that passes, by trying few."""

PROBES = 4  # in a round. It does not follow the number of workers, so that they cannot change the answer


class Search:
    """Takes it that a value after one that passes would pass too."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._failing = -1
        self._passing = count

    @property
    def found(self) -> int | None:
        return self._passing if self._passing < self._count else None

    def probes(self) -> list[int]:
        """The next to try, in order; none when the search is over."""
        gap = self._passing - self._failing
        if gap <= PROBES + 1:
            return list(range(self._failing + 1, self._passing))
        if self.found is None:  # the last one tells at once whether any will pass
            return [self._failing + (gap - 1) * number // PROBES for number in range(1, PROBES + 1)]
        return [self._failing + gap * number // (PROBES + 1) for number in range(1, PROBES + 1)]

    def learn(self, probe: int, passed: bool) -> None:
        if self._failing < probe < self._passing:
            if passed:
                self._passing = probe
            else:
                self._failing = probe
