import pytest

from treadle.config.load import load_settings
from treadle.model.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "ann: lab, staff\nbob: staff\n",
        "ann : lab staff\nbob : staff",
        "\ufeff# who is who\r\nann=lab,staff\r\n\r\nbob=staff\r\n",
        '"ann";"lab";"staff"\n"bob";"staff";\n;;\n',
        "ann\tlab\nbob\tstaff\nann\tstaff\n",
        "user,group\nann,lab\nbob,staff\nann,staff\n",
        'sep=;\nGroups;Full name;;User name\n"lab,staff";"Ann; B";;ann\nstaff;Bob;;bob\n;;;\n',
        "lab:x:1000:ann\nstaff:x:50:ann,bob\nempty:x:51:\n",
    ],
)
def test_the_ways_of_writing_groups(tmp_path, text):
    (tmp_path / "groups").write_bytes(text.encode())
    assert load_settings(groups=tmp_path / "groups").groups == {"ann": ("lab", "staff"), "bob": ("staff",)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no user"),
        ("ann: a\nbob: b: c", "line 2: is not a user"),
        ("Our people\nann,lab", "line 1: is not a user"),
        ("group,user\nlab,", "line 2: is not a user"),
    ],
)
def test_refusals(tmp_path, text, message):
    (tmp_path / "groups").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(groups=tmp_path / "groups")
