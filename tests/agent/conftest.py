import os
from contextlib import ExitStack

import pytest

from tests.agent.rig import AgentRig
from treadle.agent.isolation.choice import probe_isolation
from treadle.model.errors import TreadleError

collect_ignore = ["apptainer"]  # `make test-apptainer` names that folder


@pytest.fixture(scope="session")
def root(needs):
    needs(os.geteuid() == 0, "root")


@pytest.fixture(scope="session")
def needs_isolation(needs, tmp_path_factory):
    def check(kind):
        try:
            probe_isolation(kind, tmp_path_factory.mktemp("probe")).close()
        except TreadleError as error:
            needs(False, f"{kind} ({error})")

    return check


def _rigs(needs_isolation):
    with ExitStack() as stack:

        def make(settings="", *, isolation="none", start=True, **options):
            needs_isolation(isolation)
            rig = stack.enter_context(AgentRig(f'isolation = "{isolation}"\n{settings}', **options))
            return rig.start() if start else rig

        yield make


@pytest.fixture
def make_rig(needs_isolation):
    """Makes a running agent, whose `settings` go on in the [node] section."""
    yield from _rigs(needs_isolation)


@pytest.fixture(scope="module")
def rig_for_module(needs_isolation):
    yield from _rigs(needs_isolation)


@pytest.fixture(scope="module")
def rig(rig_for_module):
    return rig_for_module('sample_interval = "100ms"\n[node.logs]\nlimit = "2M"')
