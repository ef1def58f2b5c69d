"""Keeps masters from taking the last node on which some running job's tasks could start."""

from treadle.core.scheduler.amount import NOTHING, Amount
from treadle.core.scheduler.native.layout import Layout
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.shapes import Shape
from treadle.core.scheduler.native.sites import Site


class MasterGuard:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._version = -1
        self._guarded: dict[Shape, int] = {}  # with the number of masters that wait for such tasks

    def count(self, master: Request, site: Site, size: Amount, sign: int) -> None:
        site.masters.add(size, sign)
        for shape in master.followers:
            self._guarded[shape] = self._guarded.get(shape, 0) + sign
            if not self._guarded[shape]:
                del self._guarded[shape]

    def has_use(self, master: Request) -> bool:
        """Whether its own tasks could start somewhere."""
        for shape in master.followers:
            if shape.witness is None or not _holds(shape.witness, shape, NOTHING):
                shape.witness = _witness(shape, None) if shape.is_possible() else None
            if shape.witness is None:
                return False
        return True

    def allows(self, master: Request, site: Site) -> bool:
        """Asked only of a master that `has_use`."""
        if self._version != self._layout.version():
            self._version = self._layout.version()
            for shape in self._guarded:
                shape.witness = None
        for shape in master.followers:
            if not _spares(site, shape, master.size):
                return False
        for shape in self._guarded:  # noqa: SIM110 (a plain loop compiles to faster code)
            if not _spares(site, shape, master.size):
                return False
        return True


def _spares(site: Site, shape: Shape, master: Amount) -> bool:
    if shape.witness is not None and shape.witness is not site:
        return True
    if _holds(site, shape, master):
        shape.witness = site
    elif _holds(site, shape, NOTHING):
        shape.witness = _witness(shape, site)
        return shape.witness is not None
    return True


def _holds(site: Site, shape: Shape, master: Amount) -> bool:
    pool = shape.pool_of(site) if site.accepting else None
    if pool is None:
        return False
    space = site.beside_masters()
    space.amount.add(master, -1)
    return pool.fit(site, space) is not None


def _witness(shape: Shape, excluded: Site | None) -> Site | None:
    for pool in shape.broad_pools():
        if pool.has_room() and pool.roomy is not excluded:
            return pool.roomy
        for site in reversed(pool.sites()):
            if site is not excluded and _holds(site, shape, NOTHING):
                return site
    return None
