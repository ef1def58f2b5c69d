"""The facts that have changed since the shell last took them."""

from treadle.model.facts import Fact, Gone


class ChangedFacts:
    """Keeps the latest fact of each type and key."""

    def __init__(self, kept: bool) -> None:
        self.kept = kept  # replay has no use for them
        self._facts: dict[tuple[str, str], Fact] = {}

    def write(self, fact: Fact) -> None:
        if self.kept:
            self._facts[fact.of if isinstance(fact, Gone) else fact.tag(), fact.key] = fact

    def take(self) -> list[Fact]:
        facts, self._facts = list(self._facts.values()), {}
        return facts
