"""What sets a variant apart from its baseline, before either is replayed."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from treadle.config.files import COMMAND_LINE
from treadle.core.jobs.projects import charged_to
from treadle.core.scheduler.paths import within
from treadle.model.errors import InputError, nearest_hint
from treadle.model.settings import Settings
from treadle.whatif.document import Phrase
from treadle.whatif.effects import engine_of, engines_for, hadoops_values, listed, own_values, why_unplayed
from treadle.whatif.hardware import Hardware
from treadle.whatif.scenario import Scenario

MOST_LISTED = 20
MOST_TRIED = 50  # of Hadoop's keys; each takes another reading of its files


class Changed(Struct, frozen=True):
    key: str
    before: str | None  # None where it is not set, or has its default
    after: str | None

    def __str__(self) -> str:
        return f"{self.key}: {' → '.join(map(_shown, (self.before, self.after)))}"


def _shown(value: str | None) -> str:
    return "not set" if value is None else value or "empty"


class Diff(Struct, frozen=True):
    baseline_cluster: Hardware
    cluster: Hardware
    settings: list[Changed] = []
    left_out: list[str] = []  # keys that differ too, and that the replay does not play
    renamed: dict[str, str] = {}  # queues whose jobs follow them
    ties_differ: bool = False  # Hadoop's queues have other names, or another order

    def lines(self) -> Iterator[Phrase]:
        if self.cluster == self.baseline_cluster:
            yield Phrase(f"Both sides have {self.cluster}.")
        else:
            yield Phrase(f"The cluster goes from {self.baseline_cluster} to {self.cluster}.")
        yield from self.settings_lines()

    def settings_lines(self) -> Iterator[Phrase]:
        yield Phrase("Settings that differ:" if self.settings else "No setting differs.")
        yield from (Phrase(f"  {each}") for each in self.settings[:MOST_LISTED])
        if len(self.settings) > MOST_LISTED:
            yield Phrase(f"  and {len(self.settings) - MOST_LISTED:,} more; --json has them all")
        for old, new in self.renamed.items():
            yield Phrase(f"Queue {old} is taken to have become {new}, and its jobs follow it.")
        if self.ties_differ:
            yield Phrase("Hadoop breaks ties between queues by their names and order, which alone can move jobs.")
        if self.left_out:
            yield Phrase(f"Left out, as this replay does not play them: {listed(self.left_out)}.")


def settings_diff(baseline: Scenario, changed: Scenario) -> tuple[list[Changed], dict[str, str]]:
    """The settings that differ and are played, and by key the reason why each of the others is not."""
    before, after = baseline.settings(), changed.settings()
    modes = baseline.chosen_mode(), changed.chosen_mode()
    engines = engine_of(before, modes[0]), engine_of(after, modes[1])
    played, unplayed = [Changed("mode", *modes)] * (modes[0] != modes[1]), {}
    for each in _changed(own_values(baseline.given), own_values(changed.given)):
        if engines[each.after is not None] in engines_for(each.key) or engines[1] in engines_for(each.key):
            played.append(each)
        else:
            unplayed[each.key] = why_unplayed(each.key, engines[1])
    if before.capacity or before.fair or after.capacity or after.fair or before.yarn != after.yarn:
        keys = _changed(_hadoop_keys(baseline, before), _hadoop_keys(changed, after))
        has_effect, has_none = _effects(before, after, modes[1])
        for each in keys if has_effect or has_none else ():
            if has_effect and not (has_none and len(keys) <= MOST_TRIED and _is_unplayed(each, baseline, changed)):
                played.append(each)
            else:
                unplayed[each.key] = f"{'YARN' if modes[1] == 'yarn' else 'native'} mode does not play it"
        remarks = (*before.warnings, *after.warnings, *before.approximations, *after.approximations)
        for each in keys:  # a key that is misspelt, or not modelled, leaves only a warning
            named = any(f": {each.key}: " in text or f"({each.key})" in text for text in remarks)
            if named and not has_effect:
                unplayed[each.key] = "it is misspelt, or not modelled"
    return played, unplayed


def _changed(before: Mapping[str, str], after: Mapping[str, str]) -> list[Changed]:
    return [
        Changed(key, before.get(key), after.get(key))
        for key in sorted({*before, *after})
        if before.get(key) != after.get(key)
    ]


def _hadoop_keys(scenario: Scenario, settings: Settings) -> dict[str, str]:
    from treadle.config.hadoop.snapshot import values_by_key

    return values_by_key(scenario.configuration.snapshot(settings, scenario.overrides))


def _effects(before: Settings, after: Settings, mode: str) -> tuple[bool, bool]:
    """Whether Hadoop's settings differ in something that this mode plays, and in something that it does not."""
    old, new = hadoops_values(before), hadoops_values(after)
    engine = engine_of(after if after.capacity or after.fair else before, mode)
    kinds = {engine in engines_for(path) for path in {*old, *new} if old.get(path) != new.get(path)}
    return True in kinds, False in kinds


def _is_unplayed(each: Changed, baseline: Scenario, changed: Scenario) -> bool:
    """Whether this key, changed alone, alters only settings that the replay does not play."""
    side, value = (baseline, each.after) if each.before is None else (changed, each.before)
    try:
        other = replace(side, overrides=(*side.overrides, f"{each.key}={value}")).settings()
    except InputError:  # it holds only together with others
        return False
    return _effects(side.settings(), other, changed.chosen_mode()) == (False, True)


def check_overrides(baseline: Scenario, changed: Scenario, unplayed: Mapping[str, str], reading: bool = False) -> None:
    """Refuses an override that can have no effect. `reading` allows those that govern how the trace is read."""
    before, after = baseline.settings(), changed.settings()
    engine = engine_of(after, changed.chosen_mode())
    given = [override.partition("=")[0].strip() for override in changed.overrides[len(baseline.overrides) :]]
    fresh = {key for key, origin in after.origins.items() if origin == COMMAND_LINE != before.origins.get(key)}
    for key in sorted(fresh | {key.removeprefix("allocations.") for key in given}):
        own = key in fresh and key.partition(".")[0] in ("scheduler", "queues", "replay", "manager", "node")
        if reading and key.startswith("replay.") and not engines_for(key):
            continue
        if reading and any(f"({key})" in text for text in after.approximations):  # the result says so
            continue
        if cause := why_unplayed(key, engine) if own and engine not in engines_for(key) else unplayed.get(key):
            raise InputError(f"{key} cannot affect this replay, as {cause}")
    for warning in after.warnings:
        if warning not in before.warnings and any(warning.startswith(f"{COMMAND_LINE.file}: {key}: ") for key in given):
            raise InputError(warning.removeprefix(f"{COMMAND_LINE.file}: "))


def unused_names(changed: Scenario, baseline: Scenario) -> Iterator[str]:
    """A message for each new queue or project that gets no job. Its name is probably misspelt."""
    if new := changed.given.queues.keys() - baseline.given.queues:
        used = sorted({path or job.spec.queue for job, path in zip(changed.workload.jobs, changed.routes, strict=True)})
        for path in sorted(new):
            if not any(within(queue, path) for queue in used):
                yield f"no job is in a queue {path}{nearest_hint(path, used)}"
    if new := changed.given.projects.keys() - baseline.given.projects:
        charged = {charged_to(job.spec, changed.given) for job in changed.workload.jobs}
        for project in sorted(new - charged):
            hint = nearest_hint(project, charged - {""}) or "; give it members"
            yield f"no job is charged to a project {project}{hint}"
