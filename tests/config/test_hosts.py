import pytest

from treadle.config.hosts import with_host_lists
from treadle.config.load import load_settings
from treadle.manager.host_lists import listed_as
from treadle.model.errors import InputError


def excluded(path, content):
    path.write_bytes(content.encode())
    return with_host_lists(load_settings((), [f"manager.exclude_file={path}"])).hosts.excluded


@pytest.mark.parametrize(
    "text",
    ["a\nb.lab\n10.0.0.3\n", "\ufeffA\r\n\r\n b.lab.\t10.0.0.3  # until May, then c\r\n#d", "a, b.lab,10.0.0.3"],
)
def test_a_list_as_people_write_it(tmp_path, text):
    assert list(excluded(tmp_path / "exclude", text)) == ["a", "b.lab", "10.0.0.3"]


def test_the_xml_form_has_timeouts(tmp_path):
    text = "<hosts><host><name>a</name></host><host><name>b, c</name><timeout> 90 </timeout></host></hosts>"
    assert excluded(tmp_path / "exclude.xml", text) == {"a": None, "b": 90_000, "c": 90_000}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("exclude", "a\nb:8041", "line 2: 'b:8041' is not a host's name"),
        ("exclude", "<hosts/>", "line 1: '<hosts/>' is not"),
        ("exclude.xml", "<hosts>\n<host><name>a</name><timeout>1h</timeout></host></hosts>", "line 2: <host>: needs"),
    ],
)
def test_a_mistake_is_refused(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        excluded(tmp_path / name, text)


@pytest.mark.parametrize(
    ("entry", "node", "matches"),
    [
        ("gpu1.lab", "gpu1", True),
        ("gpu1", "GPU1.lab", True),
        ("10.0.0.3", "gpu1", True),
        ("gpu1.other", "gpu1.lab", False),
        ("gpu10", "gpu1", False),
        ("10.0.0.4", "10", False),
    ],
)
def test_which_entry_stands_for_a_node(entry, node, matches):
    assert bool(listed_as([entry], node, "10.0.0.3")) == matches
