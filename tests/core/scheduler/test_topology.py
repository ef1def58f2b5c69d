import csv
import random
from itertools import combinations

import pytest

from tests.devices.nvidia import read_matrix
from treadle.core.scheduler.records import Unit
from treadle.core.scheduler.topology import choose_linked
from treadle.model.devices import Device


def units(size, score=lambda a, b: 0, numa_node=lambda a: None):
    links = [{str(b): score(min(a, b), max(a, b)) for b in range(size) if b != a} for a in range(size)]
    return [Unit(Device("gpu", str(a), links=links[a], numa_node=numa_node(a)), a) for a in range(size)]


def chosen(free, count, spread=False):
    return [unit.index for unit in choose_linked(free, count, spread)]


def worth(some):
    return sum(a.device.links[b.device.id] for a, b in combinations(some, 2))


@pytest.mark.parametrize("seed", range(40))
def test_the_set_is_the_best_and_then_so_is_the_rest(seed):
    rng = random.Random(seed)
    size = rng.randint(2, 8)
    scores = {pair: rng.choice([10, 10, 10, 30, 100][: 2 + seed % 4]) for pair in combinations(range(size), 2)}
    free = units(size, lambda a, b: scores[a, b])
    for count in range(1, size + 1):
        for sign in (1, -1):

            def rank(some, sign=sign):
                return sign * worth(some), worth([unit for unit in free if unit not in some])

            assert rank(choose_linked(free, count, sign < 0)) == max(map(rank, combinations(free, count)))


def test_one_gpu_breaks_no_whole_pair():
    free = units(4, lambda a, b: 200 if a // 2 == b // 2 else 10)
    assert chosen(free[:3], 1) == [2]


def test_on_a_switch_numa_decides():
    free = units(8, lambda a, b: 1800, lambda a: a // 4)
    assert chosen(free[1:], 4) == [4, 5, 6, 7]
    assert chosen(free[:6], 2) == [4, 5]
    assert chosen(free, 2, spread=True) == [0, 4]


def test_a_plugins_ranked_sets_come_first_while_they_are_free():
    sets = (("1", "3"), ("0", "2"))
    free = [Unit(Device("x", str(n), preferred_sets=sets), n) for n in range(4)]
    assert (chosen(free, 2), chosen(free[:3], 2), chosen(free[:3], 1)) == ([1, 3], [0, 2], [0])


@pytest.mark.parametrize(("size", "count"), [(16, 8), (16, 15), (64, 8), (128, 64), (128, 126)])
def test_a_planted_set_is_found_on_large_nodes(size, count):
    rng = random.Random(size)
    planted = sorted(rng.sample(range(size), count))
    scores = {
        (a, b): rng.randint(1, 9) + 500 * (a in planted and b in planted) for a, b in combinations(range(size), 2)
    }
    free = units(size, lambda a, b: scores[a, b])
    assert chosen(free, count) == planted


def test_the_chosen_pairs_are_those_that_trained_fastest(data):
    folder = data / "devices/nvidia-topo"
    matrix = read_matrix(folder / "hadoop-8gpu-cubemesh-phb.txt")
    with (folder / "hadoop-8gpu-pair-throughput-batch32.csv").open() as file:
        images = {row["gpus"]: float(row["alexnet"]) for row in csv.DictReader(file)}
    free = units(8, lambda a, b: {"NV2": 200, "NV1": 100, "PHB": 30}[matrix[a][b]])
    while free:
        pair = choose_linked(free, 2, False)
        assert images["{}_{}".format(*(unit.index for unit in pair))] > 0.97 * max(images.values())
        free = [unit for unit in free if unit not in pair]
