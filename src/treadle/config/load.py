"""The one way in: files and overrides, into settings. Each reader is imported only when there is work for it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.config.files import COMMAND_LINE, decode, read_bytes
from treadle.model.errors import InputError
from treadle.model.settings import Settings, Source

if TYPE_CHECKING:
    from treadle.config.hadoop.sources import Sources
    from treadle.config.native.layer import Layer

OWN_FILE = "treadle.toml"


def load_settings(paths: Sequence[Path] = (), overrides: Sequence[str] = (), groups: Path | None = None) -> Settings:
    """Each path is a file or a folder, Treadle's or Hadoop's, and each override is `key=value`."""
    source = Source(tuple(map(str, paths)), tuple(overrides), str(groups) if groups else None)
    return replace(Configuration(paths, groups).settings(overrides), source=source)


class Configuration:
    """Files that are read once, and give settings under any overrides. It can be pickled."""

    def __init__(self, paths: Sequence[Path] = (), groups: Path | None = None) -> None:
        self.hadoop: Sources | None = None
        self.layers: list[Layer] = []
        self.groups: dict[str, tuple[str, ...]] = {}
        for path in map(Path, paths):
            if path.is_dir():
                self._add_folder(path)
            else:
                self._add_file(path)
        if groups is not None:
            from treadle.config.groups import read_groups

            self.groups = read_groups(Path(groups))

    def settings(self, overrides: Sequence[str] = ()) -> Settings:
        """Hadoop's files come first, then Treadle's, then the groups file; an override beats them all."""
        ours = dict(map(_split, overrides))
        theirs = {key: ours.pop(key) for key in list(ours) if self._is_hadoops(key)}
        settings = Settings()
        if self.hadoop or theirs:
            from treadle.config.hadoop.load import read_hadoop

            settings = read_hadoop(self.hadoop, theirs)
        if not (self.layers or self.groups or ours):
            return settings

        from treadle.config.native.apply import apply_layer
        from treadle.config.native.layer import override_layer

        for layer in self.layers:
            settings = apply_layer(settings, layer)
        return apply_layer(replace(settings, groups=settings.groups | self.groups), override_layer(ours))

    def _is_hadoops(self, key: str) -> bool:
        """Beside Hadoop's files, any key outside our sections may be: a variable there can have any name."""
        section = key.partition(".")[0].lower()
        return section == "yarn" or (self.hadoop is not None and section not in Settings.__struct_fields__)

    def _add_folder(self, folder: Path) -> None:
        has_own = (folder / OWN_FILE).exists()
        if has_own:
            self._add_file(folder / OWN_FILE)
        if any(folder.glob("*.xml")):
            from treadle.config.hadoop.sources import FILES

            if any((folder / name).exists() for name in FILES):
                self._sources().folders.append(folder)
                return
        if not has_own:
            raise InputError(f"holds no {OWN_FILE}, yarn-site.xml or scheduler's file; name the file itself", folder)

    def _add_file(self, path: Path) -> None:
        content = read_bytes(path)
        first = content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]  # past any byte order mark
        kind = {b"<": ".xml", b"{": ".json"}.get(first, path.suffix.lower())
        if kind in (".xml", ".json"):
            self._sources().add_file(path, content, is_json=kind == ".json")
        else:
            from treadle.config.native.layer import toml_layer

            self.layers.append(toml_layer(decode(content, path), path))

    def _sources(self) -> "Sources":
        from treadle.config.hadoop.sources import Sources

        self.hadoop = self.hadoop or Sources()
        return self.hadoop


def _split(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not equals or not key.strip(' ."'):
        raise InputError(f"{override!r} is not key=value", COMMAND_LINE.file)
    return key.strip(), value
