import os

import pytest

from tests.core.rig import POLICIES, Rig, node, settings_under
from treadle.core import engine


def pytest_configure():
    wanted = bool(os.environ.get("TREADLE_TEST_COMPILED"))
    assert not wanted or not engine.__file__.endswith(".py"), "the core under test is not the compiled one"


@pytest.fixture(params=POLICIES)
def policy(request):
    return request.param


@pytest.fixture
def cluster(policy, tmp_path):
    """Makes a rig under each policy in turn. Nodes are sizes, which are named n0, n1..., or whole descriptions."""

    def make(*nodes, settings=None):
        specs = [node(f"n{number}", each) if isinstance(each, str) else each for number, each in enumerate(nodes)]
        return Rig(settings_under(policy, tmp_path, settings), *specs)

    return make
