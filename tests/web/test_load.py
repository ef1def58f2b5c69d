"""Use over time: what is kept of it, and how it is drawn."""

from tests.live.rig import until
from treadle.manager.operations.overview import samples_to_drop
from treadle.model.resources import Resources
from treadle.protocol.overview import ListLoad, Load
from treadle.web.charts import chart

MINUTE_MS, DAY_MS = 60_000, 86_400_000


def load(minute, used, waiting=0):
    return Load(minute * MINUTE_MS, *(Resources.of({"gpu": count * 1000}) for count in (8, used, waiting)))


def test_each_load_holds_until_the_next():
    drawn = chart([load(-500, 2), load(30, 8, waiting=3), load(60, 8, waiting=3)], "gpu", 60 * MINUTE_MS)
    assert drawn.used == "M0 100H0V75H99V0H200V100Z"
    assert (drawn.span_ms, drawn.top_milli, drawn.waiting_top_milli) == (60 * MINUTE_MS, 8000, 3000)


def test_a_young_cluster_fills_the_width():
    assert chart([load(0, 1), load(10, 1)], "gpu", DAY_MS).span_ms == 10 * MINUTE_MS


def test_old_samples_are_thinned_and_the_one_that_still_holds_stays():
    now_ms = 30 * DAY_MS
    ancient, yesterday = [DAY_MS, 2 * DAY_MS], [now_ms - DAY_MS + minute * MINUTE_MS for minute in (1, 2, 6)]
    recent = [now_ms - 10_000, now_ms - 5000]
    assert samples_to_drop([*ancient, *yesterday, *recent], now_ms) == {ancient[0], yesterday[0]}


def test_the_load_outlasts_the_manager(machine):
    machine.treadle("submit", "--cpus=3", "--", "sleep", "600")

    def stored():
        return [each for each in machine.client.connection.call(ListLoad())[:-1] if each.used.cpu_milli == 3000]

    first = until(stored)[0]
    machine.treadle("down")
    machine.treadle("nodes")
    assert first in stored()
