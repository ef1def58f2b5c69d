import os
from contextlib import ExitStack

import pytest

from tests.agent.bench import Bench
from treadle.agent.isolation.choice import attempt
from treadle.model.errors import TreadleError


@pytest.fixture(scope="session")
def root(needs):
    needs(os.geteuid() == 0, "root")


@pytest.fixture(scope="session")
def needs_isolation(needs, tmp_path_factory):
    def check(kind):
        try:
            attempt(kind, tmp_path_factory.mktemp("probe")).close()
        except TreadleError as error:
            needs(False, f"{kind} ({error})")

    return check


def _benches(needs_isolation):
    with ExitStack() as stack:

        def make(settings="", *, isolation="none", start=True, **options):
            needs_isolation(isolation)
            bench = stack.enter_context(Bench(f'isolation = "{isolation}"\n{settings}', **options))
            return bench.start() if start else bench

        yield make


@pytest.fixture
def make_bench(needs_isolation):
    """Makes a running agent, whose `settings` go on in the [node] section."""
    yield from _benches(needs_isolation)


@pytest.fixture(scope="module")
def bench_for_module(needs_isolation):
    yield from _benches(needs_isolation)


@pytest.fixture(scope="module")
def bench(bench_for_module):
    return bench_for_module('sample_interval = "100ms"\n[node.logs]\nlimit = "2M"')
