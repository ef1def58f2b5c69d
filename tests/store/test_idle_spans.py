"""What the manager makes of a node's reports of idleness."""

from types import SimpleNamespace

from treadle.manager import idleness
from treadle.manager.records import Allocation
from treadle.manager.store.batch import Batch
from treadle.model.job import JobSpec
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.protocol.agent import Attempt
from treadle.protocol.program import Usage


def hear(*reports):
    """Each report is its second, and the seconds idle. Returns what the core is told, and the spans, in seconds."""
    allocation, task = Allocation(Attempt("1", 0, 0), "n", Resources(), (), 0), SimpleNamespace(idle_since_ms=None)
    job = SimpleNamespace(tasks={0: task}, fact=SimpleNamespace(spec=JobSpec("1", ()), queue="root.default"))
    state = SimpleNamespace(site=SimpleNamespace(settings=Settings()), journal=SimpleNamespace(batch=Batch()))
    told = []
    for second, idle_s in reports:
        state.now_ms = lambda second=second: second * 1000
        for event in idleness.measured(state, job, allocation, idle_s * 1000):
            task.idle_since_ms = event.since_ms
            told.append(event.since_ms and event.since_ms // 1000)
        allocation.usage = Usage(gpu_idle_ms=idle_s * 1000)
    return told, [(since // 1000, until // 1000) for since, until in allocation.idle_spans_ms]


def test_a_short_pause_is_no_span_and_a_late_report_is_no_new_one():
    assert hear((30, 20), (60, 0), (160, 60), (192, 90), (220, 120)) == ([100], [(100, 220)])


def test_a_span_ends_where_it_was_last_measured():
    assert hear((160, 60), (190, 90), (220, 5), (300, 85)) == ([100, None, 215], [(100, 190), (215, 300)])


def test_work_during_an_outage_starts_a_new_span():
    assert hear((160, 60), (1000, 300)) == ([100, 700], [(100, 160), (700, 1000)])


def test_the_shortest_spans_go_first():
    _, spans = hear((5000, 4000), *((5000 + 100 * n, 60) for n in range(1, 150)))
    assert (len(spans), spans[0]) == (idleness.MOST_SPANS, (1000, 5000))
