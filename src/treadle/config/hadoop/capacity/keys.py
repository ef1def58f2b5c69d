"""Where a queue's keys are: under its path, in the templates that made it, or set once for all queues."""

from collections import defaultdict

from treadle.config.hadoop.properties import Properties
from treadle.model.settings.capacity import PREFIX

LABELS = "accessible-node-labels"
USERS = "user-settings"
CREATION = "auto-queue-creation-v2"
LEGACY_CREATION = "auto-create-child-queue"
LEGACY_TEMPLATE = "leaf-queue-template"
# After a queue's path these begin a longer key, and are not the name of a child.
_GROUPS = (LABELS, USERS, CREATION, LEGACY_CREATION, LEGACY_TEMPLATE, "ordering-policy", "intra-queue-preemption")


class KeyIndex:
    """The labels, users and child queues that keys name, by the prefix that comes before each."""

    def __init__(self, properties: Properties) -> None:
        self.labels: dict[str, dict[str, None]] = defaultdict(dict)
        self.users: dict[str, dict[str, None]] = defaultdict(dict)
        self.keys = properties.under(PREFIX)
        for key in self.keys:
            start, found, rest = key.partition(f"{LABELS}.")
            if found and "." not in rest:
                properties.refuse(key, f"ends at a label; add what is meant, such as {LABELS}.{rest}.capacity")
            if found:
                self.labels[start][rest.partition(".")[0]] = None
            start, found, rest = key.partition(f"{USERS}.")
            if found and rest.endswith(".weight"):
                self.users[start][rest.removesuffix(".weight")] = None

    def children(self, path: str) -> list[str]:
        """The names under the path that have keys of their own."""
        prefix = f"{PREFIX}{path}."
        rests = (key.removeprefix(prefix).partition(".") for key in self.keys if key.startswith(prefix))
        return list(dict.fromkeys(name for name, dot, _ in rests if dot and name not in _GROUPS))


class QueueKeys:
    """Turns the ending of a key into the whole key that holds for one queue."""

    def __init__(self, properties: Properties, path: str, prefixes: list[str]) -> None:
        self.properties = properties
        self.path = path
        self.own = f"{PREFIX}{path}."
        self.prefixes = prefixes or [self.own]  # the first that has a key wins
        self.elsewhere: dict[str, str] = {}

    def __call__(self, ending: str, *, general: bool = False) -> str:
        """With `general`, the key may also be set for all queues at once."""
        keys = [prefix + ending for prefix in ([*self.prefixes, PREFIX] if general else self.prefixes)]
        self.properties.asked.update(keys)
        key = next((key for key in keys if key in self.properties), self.own + ending)
        if key != self.own + ending:
            self.elsewhere[ending] = key
        return key

    def of_label(self, label: str, ending: str) -> str:
        return self(f"{LABELS}.{label}.{ending}" if label else ending)

    def named(self, names: dict[str, dict[str, None]]) -> list[str]:
        """This queue's labels or users, from the index."""
        return list(dict.fromkeys(name for prefix in self.prefixes for name in names.get(prefix, ())))
