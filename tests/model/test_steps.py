import random

from treadle.model.steps import StepRoom, StepShape, fit


def layout(shape, *rooms):
    claims = fit(shape, rooms)
    return claims and [(claim.node, claim.tasks, claim.cpus, claim.gpus) for claim in claims]


def test_a_step_takes_the_first_nodes_that_have_room():
    busy, idle = StepRoom(2, 2, (1,), (1,)), StepRoom.unclaimed(2, 2)
    assert layout(StepShape(gpus=1), busy, idle) == [(0, 1, (1,), (1,))]
    assert layout(StepShape(gpus=1), StepRoom(2, 2, (1,), (1,), is_idle=False), idle) == [(1, 1, (0,), (0,))]
    assert layout(StepShape(), busy, idle) == [(1, 1, (0,), (0, 1))]
    assert layout(StepShape(gpus=1, whole=True), busy, idle) == [(1, 1, (0, 1), (0,))]
    assert layout(StepShape(2, gpus_per_task=1), busy, idle) == [(1, 2, (0, 1), (0, 1))]
    assert layout(StepShape(required=frozenset({0})), busy, idle) is None


def test_a_step_gets_what_it_asks_for_and_only_what_is_free():
    chance, fitted = random.Random(1), 0
    for _ in range(3000):
        rooms = [
            StepRoom(4, 2, *(tuple(chance.sample(range(n), chance.randint(0, n))) for n in (4, 2))) for _ in range(4)
        ]
        gpus = {chance.choice(["gpus", "gpus_per_node", "gpus_per_task"]): chance.randint(1, 2)}
        least, excluded = chance.randint(1, 3), frozenset({chance.randrange(6)})
        shape = StepShape(chance.randint(1, 6), least, 3, excluded=excluded, cpus_per_task=chance.randint(0, 2), **gpus)
        if claims := fit(shape, rooms):
            fitted += 1
            assert sum(claim.tasks for claim in claims) == shape.tasks
            assert least <= len(claims) <= 3
            assert shape.gpus in (None, sum(len(claim.gpus) for claim in claims))
            for claim in claims:
                assert claim.tasks and claim.node not in excluded
                assert set(claim.cpus) <= set(rooms[claim.node].free_cpus)
                assert set(claim.gpus) <= set(rooms[claim.node].free_gpus)
                assert len(claim.cpus) == max(1, claim.tasks * shape.cpus_per_task)
                assert shape.gpus or len(claim.gpus) == (shape.gpus_per_node or claim.tasks * shape.gpus_per_task)
    assert fitted > 300
