"""Hadoop's files and overrides, into settings."""

from typing import Literal

from msgspec.structs import replace

from treadle.config.files import COMMAND_LINE, refusal
from treadle.config.hadoop.aux_services import advise_on_services
from treadle.config.hadoop.files import CAPACITY_FILE, FAIR_FILE, HadoopFiles
from treadle.config.hadoop.overrides import ALLOCATION_KEY, override_element
from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.site import read_site
from treadle.config.hadoop.unused_keys import report_unused_keys
from treadle.config.hadoop.verdicts import judge_keys, unsafe_keys
from treadle.config.hadoop.xml import Element
from treadle.config.hadoop.yarn import BY_DOMINANT, SCHEDULER_CLASS, TYPES, named_scheduler, read_yarn
from treadle.model.errors import InputError
from treadle.model.settings import Origin, Settings
from treadle.model.settings.capacity import PREFIX
from treadle.model.settings.fair import FairSettings
from treadle.model.settings.yarn import YarnSettings


def read_hadoop(hadoop_files: HadoopFiles | None, overrides: dict[str, str]) -> Settings:
    """With no files, one of Hadoop's policies is used only if an override is meant for a scheduler."""
    has_policy = hadoop_files is not None or any(
        ".scheduler." in key or ALLOCATION_KEY.fullmatch(key) for key in overrides
    )
    hadoop_files = hadoop_files or HadoopFiles()
    elements = {key: value for key, value in overrides.items() if ALLOCATION_KEY.fullmatch(key)}
    keys = {key: value for key, value in overrides.items() if key not in elements}

    properties = hadoop_files.properties().overridden(keys)
    scheduler = _scheduler(hadoop_files, properties)
    if hadoop_files.meant_for and hadoop_files.meant_for[1] != scheduler:
        cause = f"would not be read, as {SCHEDULER_CLASS} names the {scheduler.title()} scheduler; change that too"
        raise InputError(cause, hadoop_files.meant_for[0])
    if scheduler == "capacity":
        for key in elements:
            raise refusal(COMMAND_LINE, key, f"is for the Fair scheduler; this one's keys start with {PREFIX}")
        properties = _capacity_properties(hadoop_files, has_policy).overridden(keys)
    settings = read_site(properties, Settings(yarn=read_yarn(properties, scheduler)))

    if scheduler == "fair":
        settings = replace(settings, fair=_fair(hadoop_files, properties, settings.yarn, elements))
    elif has_policy:
        from treadle.config.hadoop.capacity import read_capacity

        settings = replace(settings, capacity=read_capacity(properties, settings.yarn))
    unsafe, read = unsafe_keys(properties), set(properties.asked)
    report_unused_keys(properties, scheduler)
    return replace(
        settings,
        yarn_keys=judge_keys(properties, read, unsafe),
        yarn_services=advise_on_services(properties),
        origins=properties.origins,
        warnings=tuple(dict.fromkeys(properties.warnings)),
        approximations=tuple(f"YARN mode is not exact: {each}" for each in dict.fromkeys(properties.approximations)),
    )


def _scheduler(hadoop_files: HadoopFiles, properties: Properties) -> Literal["capacity", "fair"]:
    """The one that is named; else the one whose file is given, and Hadoop's default if both are."""
    has_capacity = hadoop_files.found(CAPACITY_FILE) or properties.under(f"{PREFIX}root.")
    has_fair = hadoop_files.allocations or (hadoop_files.found(FAIR_FILE) and not has_capacity)
    return named_scheduler(properties) or ("fair" if has_fair else "capacity")


def _capacity_properties(hadoop_files: HadoopFiles, has_policy: bool) -> Properties:
    properties = hadoop_files.properties(CAPACITY_FILE)
    properties.asked.add(SCHEDULER_CLASS)
    if hadoop_files.allocations or (hadoop_files.found(FAIR_FILE) and SCHEDULER_CLASS not in properties):
        properties.warn(SCHEDULER_CLASS, "does not name the FairScheduler, so the allocation file is not read")
    given = hadoop_files.found(CAPACITY_FILE) or any(
        root.origin.file.endswith(CAPACITY_FILE) for root in hadoop_files.files
    )
    if has_policy and not given and not properties.under(f"{PREFIX}root."):
        properties.warnings.append(f"no {CAPACITY_FILE} was given, so the only queue is root.default, as Hadoop ships")
        properties.values |= {f"{PREFIX}root.queues": "default", f"{PREFIX}root.default.capacity": "100"}
        if properties.names(TYPES):  # which Hadoop refuses under its default calculator
            properties.values.setdefault(f"{PREFIX}resource-calculator", BY_DOMINANT)
    return properties


def _fair(
    hadoop_files: HadoopFiles, properties: Properties, yarn: YarnSettings, overrides: dict[str, str]
) -> FairSettings:
    from treadle.config.hadoop.fair import read_fair

    allocations = hadoop_files.allocation_file(properties)
    if allocations is None:
        properties.warnings.append(f"no {FAIR_FILE} was found, so queues are made as jobs arrive, with equal shares")
        allocations = Element("allocations", Origin(FAIR_FILE, 0))
    for key, value in overrides.items():
        allocations = override_element(allocations, key, value)
    fair = read_fair(properties, yarn, allocations)
    for warning in properties.warnings:
        if warning.startswith(f"{COMMAND_LINE.file}: <"):  # an element that Hadoop would ignore
            raise InputError(warning)
    return fair
