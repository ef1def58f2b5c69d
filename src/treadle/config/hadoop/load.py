"""Hadoop's files, found and layered as a ResourceManager would."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from treadle.config.files import COMMAND_LINE
from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.xml import Element, parse_xml
from treadle.config.hadoop.yarn import named_scheduler, read_yarn
from treadle.model.settings import Origin, Settings

FILES = ("yarn-site.xml", "resource-types.xml", "sls-runner.xml", "capacity-scheduler.xml", "fair-scheduler.xml")


def read_hadoop(paths: Sequence[Path], overrides: dict[str, str]) -> Settings:
    properties = Properties()
    allocations = Element("allocations", Origin("", 0))
    for path in paths:
        for file in [path / name for name in FILES if (path / name).exists()] if path.is_dir() else [path]:
            root = parse_xml(file)
            if root.tag == "allocations":
                allocations = root
            else:
                properties.add(root)
    for key, value in overrides.items():
        properties.define(key, value, COMMAND_LINE)
    yarn = read_yarn(properties, named_scheduler(properties) or ("fair" if allocations.origin.file else "capacity"))
    reader = getattr(import_module(f"treadle.config.hadoop.{yarn.scheduler}"), f"read_{yarn.scheduler}")
    policy = reader(properties, yarn, allocations) if yarn.scheduler == "fair" else reader(properties, yarn)
    return Settings(
        yarn=yarn,
        origins=properties.origins,
        warnings=tuple(dict.fromkeys(properties.warnings)),
        approximations=tuple(properties.approximations),
        **{yarn.scheduler: policy},
    )
