"""The attributes that have been written, by host and by key."""

from collections.abc import Sequence
from typing import Any

from treadle.model.attributes import (
    MAX_PER_HOST,
    NODE_PREFIX,
    OF_NODE,
    Attribute,
    AttributeKey,
    AttributeWrite,
    check_attribute,
    check_host,
    check_name,
    check_types,
)
from treadle.model.errors import InputError
from treadle.model.nodes import NodeSpec


class AttributeStore:
    """Answers come sorted, so that they do not depend on the order of writes. An empty filter means all."""

    def __init__(self) -> None:
        self._by_host: dict[str, dict[str, Attribute]] = {}
        self._by_key: dict[str, dict[str, Attribute]] = {}
        self._keys_by_name: dict[str, dict[str, str]] = {}  # with their types
        self.refused: dict[str, tuple[str, ...]] = {}  # by host: why parts of its last report were left out

    def check(self, write: AttributeWrite) -> None:
        """Raises InputError unless the whole write can be applied."""
        self._outcome(write)

    def apply(self, write: AttributeWrite) -> list[str]:
        """Applies all of a write or, raising InputError, none of it. Returns the hosts that changed."""
        changed = []
        for host, after in self._outcome(write).items():
            before = self._by_host.pop(host, {})
            if after:
                self._by_host[host] = after
            if after == before:
                continue
            changed.append(host)
            for key, attribute in before.items():
                _discard(self._by_key, key, host)
                if key not in self._by_key:
                    _discard(self._keys_by_name, attribute.name, key)
            for key, attribute in after.items():
                self._by_key.setdefault(key, {})[host] = attribute
                self._keys_by_name.setdefault(attribute.name, {})[key] = attribute.type
        return changed

    def report(self, spec: NodeSpec) -> bool:
        """Takes what a node says of itself, and returns whether that changed anything.

        A faulty attribute must not keep the node out, or cost it the others, so it alone is refused.
        """
        before = self.of(spec.name)
        self.refused.pop(spec.name, None)
        if not spec.attributes and not before:
            return False
        try:
            return bool(self.apply(AttributeWrite("replace", {spec.name: spec.attributes}, NODE_PREFIX)))
        except InputError:
            writes = [AttributeWrite("replace", {spec.name: ()}, NODE_PREFIX)]
            writes += [AttributeWrite("add", {spec.name: (attribute,)}) for attribute in spec.attributes]
        for write in writes:
            try:
                self.apply(write)
            except InputError as error:
                self.refused[spec.name] = (*self.refused.get(spec.name, ()), error.cause)
        return self.of(spec.name) != before

    def of(self, host: str) -> tuple[Attribute, ...]:
        held = self._by_host.get(host, {})
        return tuple([held[key] for key in sorted(held)])

    def cluster_keys(self, prefixes: Sequence[str] = ()) -> list[AttributeKey]:
        """The cluster's attributes, one for each key."""
        keys = []
        for key in sorted(self._by_key):
            holders = self._by_key[key]
            sample = next(iter(holders.values()))
            if not prefixes or sample.prefix in prefixes:
                keys.append(AttributeKey(sample.prefix, sample.name, sample.type, len(holders)))
        return keys

    def values_by_key(self, keys: Sequence[str] = ()) -> dict[str, dict[str, str]]:
        """For each key, as 'prefix/name', its hosts and their values. A bare name stands for it under any prefix."""
        wanted = set(keys) | {OF_NODE + key for key in keys}
        return {
            key: {host: holders[host].value for host in sorted(holders)}
            for key, holders in sorted(self._by_key.items())
            if not wanted or key in wanted or key.partition("/")[2] in wanted
        }

    def by_host(self, prefixes: Sequence[str] = (), hosts: Sequence[str] = ()) -> dict[str, tuple[Attribute, ...]]:
        """For each host that has any attribute, those under these prefixes."""
        return {
            host: tuple([attribute for attribute in self.of(host) if not prefixes or attribute.prefix in prefixes])
            for host in sorted(hosts or self._by_host)
            if host in self._by_host
        }

    def _written(self, name: str) -> list[tuple[str, str]]:
        """The keys that a bare or prefixed name stands for, with their types."""
        keys = self._keys_by_name.get(name.rpartition("/")[2], {})
        return [(key, type_) for key, type_ in keys.items() if "/" not in name or key == name]

    def _outcome(self, write: AttributeWrite) -> dict[str, dict[str, Attribute]]:
        """What each of the write's hosts would hold afterwards."""
        if write.prefix:
            check_name(write.prefix, "prefix")
        outcome = {}
        for host, attributes in write.hosts.items():
            check_host(host)
            try:
                outcome[host] = _changed(self._by_host.get(host, {}), attributes, write)
            except InputError as error:
                raise InputError(error.cause, place=host) from None
        if write.operation != "remove":
            self._check_types(outcome)
        return outcome

    def _check_types(self, outcome: dict[str, dict[str, Attribute]]) -> None:
        """Only what remains counts, so one write can change a key's type on all of its hosts."""
        bystanders = []
        for key in {key: None for held in outcome.values() for key in held}:
            for host, attribute in self._by_key.get(key, {}).items():
                if host not in outcome:
                    bystanders.append((host, attribute))
                    break
        check_types(bystanders + [(host, attribute) for host, held in outcome.items() for attribute in held.values()])


def _discard(groups: dict[str, dict[str, Any]], group: str, member: str) -> None:
    del groups[group][member]
    if not groups[group]:
        del groups[group]


def _changed(
    held: dict[str, Attribute], attributes: tuple[Attribute, ...], write: AttributeWrite
) -> dict[str, Attribute]:
    given: dict[str, Attribute] = {}
    for attribute in attributes:
        removing = write.operation == "remove"
        check_attribute(Attribute(attribute.name, prefix=attribute.prefix) if removing else attribute)
        key = f"{attribute.prefix}/{attribute.name}"
        if key in given and not removing:
            raise InputError(f"{attribute.name} is given twice")
        given[key] = attribute
    if write.operation == "remove":
        return {key: attribute for key, attribute in held.items() if key not in given}
    if write.operation == "replace":
        held = {key: attribute for key, attribute in held.items() if write.prefix and attribute.prefix != write.prefix}
    after = held | given
    if len(after) > MAX_PER_HOST:
        raise InputError(f"it would have {len(after):,} attributes; the limit is {MAX_PER_HOST:,}")
    return after
