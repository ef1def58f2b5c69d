"""The what-if page's form: the request that it makes, the command that does the same, and errors in its own words."""

import re
import shlex

from treadle.model.errors import InputError
from treadle.protocol.client import WhatIf
from treadle.whatif.changes import plain_changes
from treadle.words.amounts import duration


class WhatIfForm:
    def __init__(self, settings: str, nodes: str, period_ms: int) -> None:
        added = re.sub(r"^nodes\s*=\s*", "", nodes.strip())
        self._settings = list(plain_changes([settings]))
        sign = "" if added.startswith(("+", "-")) else "+"
        self._nodes = list(plain_changes([f"nodes={sign}{added}"] if added else []))
        self._period_ms = period_ms
        self.changes = (*self._settings, *self._nodes)

    def request(self) -> WhatIf:
        if not self.changes:
            raise InputError("fill in “Change settings”, “Add nodes” or both")
        return WhatIf(self.changes, self._period_ms)

    def command(self) -> str:
        words = ["treadle", "compare", "--history", duration(self._period_ms).replace(" ", "")]
        for index, change in enumerate(self.changes):
            words += ["--and" if index else "--with", change]
        return shlex.join([*words, "--report", "what-if.html"])

    def reworded(self, error: str) -> str:
        """An error starts with what it blames: the period, one change, or all of them. This names the field instead."""
        together = f"with {' and '.join(self.changes)}"
        fields = {"period": "In “Replay the last”", together: "In “Change settings”"}
        fields |= {change: f"In “Change settings”, {change}" for change in self._settings}
        fields |= dict.fromkeys(self._nodes, "In “Add nodes”")
        if len(self.changes) == 1:
            fields[together] = fields[self.changes[0]]
        for blamed, field in fields.items():
            if error.startswith(f"{blamed}: "):
                return field + error.removeprefix(blamed)
        return error
