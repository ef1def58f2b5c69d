"""Loads settings from files and overrides. A format's loader is imported only if needed, to start quickly."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import ValidationError
from msgspec.structs import replace

from treadle.config.files import COMMAND_LINE, decode, read_bytes, unsafe_key
from treadle.model.errors import InputError
from treadle.model.settings import Settings, SettingsSource, Snapshot

if TYPE_CHECKING:
    from treadle.config.hadoop.files import HadoopFiles
    from treadle.config.native.layer import Layer

OWN_FILE = "treadle.toml"
SCHEDULING_SECTIONS = ("scheduler", "queues", "projects", "groups")  # all that a snapshot takes of treadle.toml


def load_settings(paths: Sequence[Path] = (), overrides: Sequence[str] = (), groups: Path | None = None) -> Settings:
    """Each path is a file or a folder, Treadle's or Hadoop's, and each override is `key=value`."""
    configuration = Configuration(paths, groups)
    settings = configuration.settings(overrides)
    snapshot = configuration.snapshot(settings, overrides)
    source = SettingsSource(tuple(map(str, paths)), tuple(overrides), str(groups) if groups else None, snapshot)
    return replace(settings, source=source)


def for_daemon(settings: Settings) -> Settings:
    """Refuses a key of YARN's that it would be unsafe to ignore, and warns of the others that are not followed."""
    for key in settings.yarn_keys:
        if key.unsafe:
            raise unsafe_key(key)
    if ignored := sum(key.verdict != "honoured" for key in settings.yarn_keys):
        warning = f"Treadle does not follow {ignored} of YARN's keys in these files; `treadle check` lists them"
        return replace(settings, warnings=(*settings.warnings, warning))
    return settings


def missing_services(settings: Settings) -> list[str]:
    """A warning for each auxiliary service that YARN's nodes had, and this one does not."""
    return [warning for name, warning in settings.yarn_services.items() if name not in settings.node.aux_services]


def without_access_lists(snapshot: Snapshot) -> Snapshot:
    """The snapshot for a user who is no admin: without access lists, projects' members and users' groups."""

    def public(table: dict[str, Any]) -> dict[str, Any]:
        return {
            key: public(value) if isinstance(value, dict) else value
            for key, value in table.items()
            if isinstance(value, dict) or key.lower() not in ("users", "members")
        }

    tables = {
        file: {name: public(section) for name, section in table.items() if name.lower() != "groups"}
        for file, table in snapshot.tables.items()
    }
    if snapshot.properties or snapshot.allocations or snapshot.overrides:
        from treadle.config.hadoop import snapshot as hadoop_snapshot

        snapshot = hadoop_snapshot.without_access_lists(snapshot)
    return replace(snapshot, tables=tables, groups={})


class Configuration:
    """Files that are read once, and give settings under any overrides. It can be pickled."""

    def __init__(self, paths: Sequence[Path] = (), groups: Path | None = None) -> None:
        self.hadoop: HadoopFiles | None = None
        self.layers: list[Layer] = []
        self.groups: dict[str, tuple[str, ...]] = {}
        self._overrides: dict[str, str] = {}  # of Hadoop's keys, from a snapshot
        for path in map(Path, paths):
            if path.is_dir():
                self._add_folder(path)
            else:
                self._add_file(path)
        if groups is not None:
            from treadle.config.groups import read_groups

            self.groups = read_groups(Path(groups))

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> "Configuration":
        from treadle.config.native.layer import Layer

        configuration = cls()
        configuration.layers = [Layer(file, table) for file, table in snapshot.tables.items()]
        configuration.groups, configuration._overrides = snapshot.groups, snapshot.overrides
        if snapshot.properties is not None:
            from treadle.config.hadoop.snapshot import restore

            try:
                configuration.hadoop = restore(snapshot)
            except ValidationError as error:
                raise InputError(f"the allocation file in it is damaged: {error}") from None
        return configuration

    def snapshot(self, settings: Settings, overrides: Sequence[str] = ()) -> Snapshot:
        """`settings` are those that these overrides gave."""
        own_keys, hadoop_keys = self._split_overrides(overrides)
        snapshot, layers = Snapshot(), self.layers
        if self.hadoop or hadoop_keys:
            from treadle.config.hadoop.snapshot import capture

            snapshot = capture(self.hadoop, hadoop_keys, fair=settings.fair is not None)
        if own_keys:
            from treadle.config.native.layer import override_layer

            layers = [*layers, override_layer(own_keys)]
        tables = {
            layer.file: {name: table for name, table in layer.values.items() if name.lower() in SCHEDULING_SECTIONS}
            for layer in layers
        }
        return replace(snapshot, tables=tables, groups=self.groups)

    def edited(self, paths: Sequence[Path]) -> "Configuration":
        """A copy in which each of these files takes the place of its counterpart. The other files stay."""
        edits, new = Configuration(paths), copy(self)
        if edits.hadoop:
            new.hadoop = self.hadoop.edited(edits.hadoop) if self.hadoop else edits.hadoop
        if edits.layers:
            new.layers = self._layers_with(edits.layers)
        return new

    def _layers_with(self, edits: "list[Layer]") -> "list[Layer]":
        """As many files as before, or more, replace them all. Fewer replace those that have their names."""
        files = [layer for layer in self.layers if layer.file != COMMAND_LINE.file]
        if len(edits) >= len(files):
            return edits + self.layers[len(files) :]
        names, layers = [Path(layer.file).name for layer in files], list(self.layers)
        for edit in edits:
            if names.count(name := Path(edit.file).name) != 1:
                listed = " or ".join(layer.file for layer in files)
                raise InputError(f"it could replace {listed}; give it that file's name, or give them all", edit.file)
            layers[names.index(name)] = edit
        return layers

    def settings(self, overrides: Sequence[str] = ()) -> Settings:
        """Hadoop's files come first, then Treadle's, then the groups file; an override beats them all."""
        own_keys, hadoop_keys = self._split_overrides(overrides)
        settings = Settings()
        if self.hadoop or hadoop_keys:
            from treadle.config.hadoop.load import read_hadoop

            settings = read_hadoop(self.hadoop, hadoop_keys)
        if not (self.layers or self.groups or own_keys):
            return settings

        from treadle.config.native.layer import override_layer
        from treadle.config.native.schema import apply_layer

        for layer in self.layers:
            settings = apply_layer(settings, layer)
        return apply_layer(replace(settings, groups=settings.groups | self.groups), override_layer(own_keys))

    def _split_overrides(self, overrides: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Treadle's keys, and Hadoop's."""
        own_keys = dict(map(_split, overrides))
        hadoop_keys = {key: own_keys.pop(key) for key in list(own_keys) if self._is_hadoops(key)}
        return own_keys, self._overrides | hadoop_keys

    def _is_hadoops(self, key: str) -> bool:
        """With Hadoop's files, any key outside Treadle's sections counts, as their variables may have any name."""
        section = key.partition(".")[0].lower()
        return section == "yarn" or (self.hadoop is not None and section not in Settings.__struct_fields__)

    def _add_folder(self, folder: Path) -> None:
        has_own = (folder / OWN_FILE).exists()
        if has_own:
            self._add_file(folder / OWN_FILE)
        if any(folder.glob("*.xml")):
            from treadle.config.hadoop.files import FILES

            if any((folder / name).exists() for name in FILES):
                self._hadoop_files().folders.append(folder)
                return
        if not has_own:
            raise InputError(f"holds no {OWN_FILE}, yarn-site.xml or scheduler's file; name the file itself", folder)

    def _add_file(self, path: Path) -> None:
        content = read_bytes(path)
        first = content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]  # past any byte order mark
        kind = {b"<": ".xml", b"{": ".json"}.get(first, path.suffix.lower())
        if kind in (".xml", ".json"):
            self._hadoop_files().add_file(path, content, is_json=kind == ".json")
        else:
            from treadle.config.native.layer import toml_layer

            self.layers.append(toml_layer(decode(content, path), path))

    def _hadoop_files(self) -> "HadoopFiles":
        from treadle.config.hadoop.files import HadoopFiles

        self.hadoop = self.hadoop or HadoopFiles()
        return self.hadoop


def _split(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not equals or not key.strip(' ."'):
        raise InputError(f"{override!r} is not key=value", COMMAND_LINE.file)
    return key.strip(), value
