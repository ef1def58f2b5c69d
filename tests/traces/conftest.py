import json

import pytest

from treadle.model.errors import InputError
from treadle.model.settings.replay import ReplaySettings
from treadle.traces.load import read_workload


@pytest.fixture
def save(tmp_path):
    """Writes bytes, text, or a list of JSON objects one after another."""

    def write(content, name="trace"):
        if isinstance(content, list):
            content = "".join(json.dumps(each, indent=1) + "\n" for each in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(save):
    """Reads paths, or contents to be saved first. Options that are not `read_workload`'s are settings."""

    def workload(*traces, nodes=None, **options):
        settings = ReplaySettings(
            **{key: options.pop(key) for key in list(options) if key in ReplaySettings.__struct_fields__}
        )
        paths = [each if hasattr(each, "exists") else save(each, f"trace{n}") for n, each in enumerate(traces)]
        return read_workload(paths, save(nodes, "nodes") if isinstance(nodes, list) else nodes, settings, **options)

    return workload


@pytest.fixture
def refusal(read, tmp_path):
    def message(*traces, **options):
        with pytest.raises(InputError) as caught:
            read(*traces, **options)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return message
