"""Hadoop's files, found and layered as a ResourceManager would."""

from pathlib import Path

from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.xml import Element, parse_xml
from treadle.model.errors import InputError

SITE_FILES = ("core-site.xml", "yarn-site.xml", "resource-types.xml", "node-resources.xml", "sls-runner.xml")
CAPACITY_FILE = "capacity-scheduler.xml"
FAIR_FILE = "fair-scheduler.xml"
FILES = (*SITE_FILES[1:], CAPACITY_FILE, FAIR_FILE)  # any one of which makes a folder Hadoop's
ALLOCATION_FILE = "yarn.scheduler.fair.allocation.file"


class Sources:
    """Folders, and above them single files. A folder's file is parsed once, and only if its scheduler is in use."""

    def __init__(self) -> None:
        self.folders: list[Path] = []
        self.files: list[Element] = []  # of properties
        self.allocations: Element | None = None
        self._trees: dict[Path, Element] = {}

    def add_file(self, path: Path, content: bytes, is_json: bool) -> None:
        if is_json:
            from treadle.config.hadoop.reply import parse_reply

            root = parse_reply(path, content)
        else:
            root = parse_xml(path, content)
        if root.tag == "allocations":
            if self.allocations:
                root.refuse(f"is a second allocation file, after {self.allocations.origin.file}; give one")
            self.allocations = root
        elif root.tag == "configuration":
            self.files.append(root)
        else:
            root.refuse("is not Hadoop's; its files hold a <configuration> or <allocations>")

    def found(self, *names: str) -> list[Path]:
        return [folder / name for folder in self.folders for name in names if (folder / name).exists()]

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
        elsewhere = [named] if named.is_absolute() and named.exists() else []
        found = self.found(named.name) or self.found(str(named)) or elsewhere
        if not found and (found := self.found(FAIR_FILE)):
            properties.warn(ALLOCATION_FILE, f"{named} is not here, so {found[-1]} is read in its place")
        return self._tree(found[-1]) if found else None

    def _tree(self, path: Path) -> Element:
        if path not in self._trees:
            if not path.is_file():
                raise InputError("is not a file", path)
            self._trees[path] = parse_xml(path)
        return self._trees[path]
