import gzip
import json
import os
import shutil
import threading
from pathlib import Path
from unittest.mock import patch

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.traces.figures import figures
from treadle.traces import source
from treadle.traces.source import Source

JOBS = [{"job.id": f"j{n}", "job.tasks": [{"duration.ms": 5}]} for n in range(3)]
TEXT = "\n".join(map(json.dumps, JOBS)).encode()
TRICKY = st.text('{}[]",: \n\\a', max_size=8)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n\r\n"),
        TEXT.replace(b"\n", b""),
        json.dumps(JOBS, indent=2).encode(),
        gzip.compress(TEXT[:50]) + gzip.compress(TEXT[50:]),
        zstandard.compress(TEXT[:50]) + zstandard.compress(TEXT[50:]),
    ],
    ids=["windows", "unbroken", "array", "gzip", "zstd"],
)
def test_the_same_jobs_however_they_are_saved(read, content):
    assert figures(read(content)) == (3, 3, 15)


@given(
    st.lists(
        st.fixed_dictionaries({"k": TRICKY, "l": st.lists(st.dictionaries(TRICKY, TRICKY, max_size=2), max_size=2)}),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([None, 0, 1]),
    st.sampled_from(["", " ", "\n"]),
    st.integers(1, 200),
)
def test_objects_are_parted_whatever_their_strings_hold(objects, indent, between, chunk_bytes):
    objects = [each | {"tokens": [-1.5e-7, True, None, "\U0001f600"]} for each in objects]
    content = between.join(json.dumps(each, indent=indent) for each in objects).encode()
    with patch.object(source, "CHUNK_BYTES", chunk_bytes):
        assert list(Source(None, iter([content])).values(dict)) == objects


def test_a_pipe_is_read(read, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(gzip.compress(TEXT),), daemon=True).start()
    assert figures(read(pipe)) == (3, 3, 15)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (gzip.compress(b" \n"), "the file is empty"),
        (TEXT[:-9], "line 3: the file is cut off"),
        (gzip.compress(TEXT)[:-12], "the compressed file is cut off"),
        (zstandard.compress(TEXT)[:-12], "the compressed file is cut off"),
        (b"\x1f\x8b" + TEXT, "cannot be unpacked"),
        (b'{"job.id": 1,\n\n"job.tasks": oops}', "line 3: JSON is malformed"),
        (TEXT.decode().encode("utf-16"), "this is not UTF-8 text"),
        (b"Dear diary", "this is not a trace in a known format; --format can name one of"),
        (b'{"job.x": ' + b"[" * 100_000, "line 1: a value is too large or too deeply nested"),
        (b'{"jobID": "a", "mapTasks": 3}', "line 1: Expected array | null, got int - at $.mapTasks"),
    ],
    ids=range(11),
)
def test_bad_files_get_their_cause(refusal, content, message):
    assert refusal(content).startswith(f"trace0: {message}")


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress])
def test_a_file_may_not_expand_past_the_limit(refusal, read, monkeypatch, pack):
    monkeypatch.setattr(source, "FREE_EXPANSION_BYTES", 1 << 20)
    bomb = pack(TEXT + b" " * (8 << 20))
    assert refusal(bomb) == "trace0: expands more than 500 times; unpack it, or raise replay.max_expansion"
    assert figures(read(bomb, max_expansion=10**6)) == (3, 3, 15)


def test_a_folder_is_read_whole_and_strangers_are_named(read, save):
    save(TEXT, "all/deep/a.json")
    save(b"junk", "all/.hidden")
    workload = read(save(b"notes", "all/README").parent)
    assert figures(workload) == (3, 3, 15)
    assert workload.warnings == ["files passed over, as they are in no known format: README"]


def test_a_format_can_be_named(refusal):
    assert "not a Rumen job" in refusal(TEXT, format="Rumen")
    assert refusal(TEXT, format="ruman") == "'ruman' is not a format; did you mean rumen?"


@pytest.mark.parametrize(("kind", "name"), [("gztar", "tar"), ("zip", "zip"), ("bztar", "bzip2"), ("xztar", "xz")])
def test_an_archive_is_named_and_not_taken_for_what_it_holds(read, refusal, data, tmp_path, save, kind, name):
    archive = Path(shutil.make_archive(tmp_path / "folder/logs", kind, data / "yarn-3.4.1/rm-log"))
    assert refusal(archive).endswith(f"this is packed with {name}, which is not read; unpack it first")
    warning = f"files passed over, as they are packed with {name}: 1; unpack them first"
    assert refusal(archive.parent) == f"folder: it holds no jobs; {warning}"
    save("id,duration\na,5\n", "folder/jobs.csv")
    assert read(archive.parent).warnings == [warning]
