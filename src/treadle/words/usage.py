"""Usage and budgets, for the command line and the pages."""

import csv
import io
from collections.abc import Sequence

from treadle.model.status import ProjectStatus
from treadle.model.usage import Spent, UsageKey
from treadle.words.text import as_cell


def project_state(status: ProjectStatus) -> str:
    fate = {"wait": "wait", "preemptible": "are preemptible"}.get(status.state)
    return f"over budget: its GPU jobs {fate}" if fate else ""


def usage_table(spent: Sequence[Spent], by: Sequence[UsageKey]) -> tuple[list[str], list[list[str | float]]]:
    """The titles, and a row for each entry: its keys, and then its hours."""
    kinds = sorted({kind for entry in spent for kind in entry.device_hours})
    rows = [
        [*(getattr(entry, key) for key in by), *(entry.device_hours.get(kind, 0.0) for kind in kinds), entry.cpu_hours]
        for entry in spent
    ]
    return [*by, *(f"{kind}_hours" for kind in kinds), "cpu_hours"], rows


def usage_csv(spent: Sequence[Spent], by: Sequence[UsageKey]) -> str:
    titles, rows = usage_table(spent, by)
    file = io.StringIO()
    # With its usual line ending, the writer also quotes a cell that holds a carriage return.
    writer = csv.writer(file)
    writer.writerow(titles)
    writer.writerows([as_cell(cell) if isinstance(cell, str) else f"{cell:.4f}" for cell in row] for row in rows)
    return file.getvalue()
