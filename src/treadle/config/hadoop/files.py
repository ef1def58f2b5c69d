"""Hadoop's files, found and layered as a ResourceManager would."""

from copy import copy
from pathlib import Path

from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.xml import Element, parse_reply, parse_xml
from treadle.model.errors import InputError
from treadle.model.settings.capacity import PREFIX

SITE_FILES = ("core-site.xml", "yarn-site.xml", "resource-types.xml", "node-resources.xml", "sls-runner.xml")
CAPACITY_FILE = "capacity-scheduler.xml"
FAIR_FILE = "fair-scheduler.xml"
FILES = (*SITE_FILES[1:], CAPACITY_FILE, FAIR_FILE)  # any one of which makes a folder Hadoop's
ALLOCATION_FILE = "yarn.scheduler.fair.allocation.file"


class HadoopFiles:
    """The folders and single files that were given. Single files win, and a folder's are parsed only when needed."""

    def __init__(self) -> None:
        self.folders: list[Path] = []
        self.files: list[Element] = []  # of properties
        self.allocations: Element | None = None
        self.meant_for: tuple[str, str] | None = None  # a scheduler's file that must not go unread, and its scheduler
        self._trees: dict[Path, Element] = {}
        self._exists: dict[Path, bool] = {}  # as first seen, so that a worker on another machine needs no file

    def add_file(self, path: Path, content: bytes, is_json: bool) -> None:
        root = parse_reply(path, content) if is_json else parse_xml(path, content)
        if root.tag == "allocations":
            if self.allocations:
                root.refuse(f"is a second allocation file, after {self.allocations.origin.file}; give one")
            self.allocations = root
        elif root.tag == "configuration":
            self.files.append(root)
        else:
            root.refuse("is not Hadoop's; its files hold a <configuration> or <allocations>")

    def found(self, *names: str) -> list[Path]:
        return [folder / name for folder in self.folders for name in names if self._has(folder / name)]

    def edited(self, edits: "HadoopFiles") -> "HadoopFiles":
        """A copy in which each of those files takes the place of its counterpart. The other files stay."""
        new = copy(self)
        new.folders, new.files = list(self.folders), list(self.files)
        new._trees, new._exists = dict(self._trees), dict(self._exists)
        for path in edits.found(*SITE_FILES):
            new._put(edits._tree(path))
        named = Path(new.properties().trimmed(ALLOCATION_FILE, FAIR_FILE)).name
        if schedulers := edits.found(*dict.fromkeys((CAPACITY_FILE, FAIR_FILE, named))):
            new._exists.update(dict.fromkeys([*new.found(CAPACITY_FILE, FAIR_FILE, named)], False))
            new._exists.update(dict.fromkeys(schedulers, True))
            new._exists.update((path, False) for path in edits.found(*SITE_FILES) if path not in self._trees)
            new.files = [root for root in new.files if not _is_capacity_file(root)]
            new.folders += [folder for folder in edits.folders if folder not in new.folders]
            new.allocations = None
            if len(schedulers) == 1 and not edits.found("yarn-site.xml"):
                new.meant_for = str(schedulers[0]), "capacity" if schedulers[0].name == CAPACITY_FILE else "fair"
        for root in edits.files:
            new._put(root)
            if _is_capacity_file(root):
                new.allocations, new.meant_for = None, (root.origin.file, "capacity")
        if edits.allocations:
            new.allocations, new.meant_for = edits.allocations, (edits.allocations.origin.file, "fair")
        return new

    def _put(self, root: Element) -> None:
        """Replaces the file of the same name, or else the one that shares most of its keys with this."""
        keys, name, for_capacity = _keys(root), Path(root.origin.file).name, _is_capacity_file(root)
        paths = self.found(*SITE_FILES, *[CAPACITY_FILE] * for_capacity)
        olds = [*map(self._tree, paths), *self.files]
        alike = (
            [old for old in olds if Path(old.origin.file).name == name]
            or [old for old in olds if for_capacity and _is_capacity_file(old)]
            or [old for old in olds if 2 * len(_keys(old) & keys) > len(_keys(old))]
        )
        if not alike:
            self.files.append(root)
            return
        self._trees.update((path, root) for path in paths if self._trees[path] is alike[-1])
        self.files = [root if old is alike[-1] else old for old in self.files]

    def properties(self, *more_names: str) -> Properties:
        """Those of the site's files and of any more files with these names."""
        properties = Properties()
        for root in [*map(self._tree, self.found(*SITE_FILES, *more_names)), *self.files]:
            properties.add(root)
        return properties

    def allocation_file(self, properties: Properties) -> Element | None:
        """A folder is usually a copy, so its own file of the right name goes before the path that the site gives."""
        named = Path(properties.trimmed(ALLOCATION_FILE, "").removeprefix("file:") or FAIR_FILE)
        if self.allocations:
            return self.allocations
        elsewhere = [named] if named.is_absolute() and self._has(named) else []
        found = self.found(named.name) or self.found(str(named)) or elsewhere
        if not found and (found := self.found(FAIR_FILE)):
            properties.warn(ALLOCATION_FILE, f"{named} is not here, so {found[-1]} is read in its place")
        return self._tree(found[-1]) if found else None

    def _has(self, path: Path) -> bool:
        if path not in self._exists:
            self._exists[path] = path.exists()
        return self._exists[path]

    def _tree(self, path: Path) -> Element:
        if path not in self._trees:
            if not path.is_file():
                raise InputError("is not a file", path)
            self._trees[path] = parse_xml(path)
        return self._trees[path]


def _keys(root: Element) -> set[str]:
    properties = Properties()
    properties.add(root)
    return set(properties.values)


def _is_capacity_file(root: Element) -> bool:
    if Path(root.origin.file).name == CAPACITY_FILE:
        return True
    keys = _keys(root)
    return f"{PREFIX}root.queues" in keys and all(key.startswith(PREFIX) for key in keys if key.startswith("yarn."))
