import asyncio
from contextlib import aclosing
from urllib.parse import quote

import pytest

from treadle.manager.store import Store, database_at, schema
from treadle.web.shell import PAGES

TEXTS = ("训练", "café", "¥~\\", "🙂", "a\0b", "\ud800 \udcff", "\x1a00004e", "\x1a", "'%s?", "\\u4e2d")


@pytest.mark.parametrize("encoding", [None, "UTF8", "SQL_ASCII", "LATIN1", "WIN1252", "EUC_JP"])
def test_any_text_comes_back_and_can_be_found(tmp_path, new_database, encoding):
    async def store():
        async with aclosing(database_at(new_database(encoding) if encoding else "", tmp_path)) as database:
            await Store(database).prepare()
            await database.become_leader()
            await database.write({schema.RECORDS.put: [("kind", text, text) for text in TEXTS]})
            for text in TEXTS:
                assert await database.read("SELECT body FROM records WHERE name = ?", text) == [(text,)]
            scanned = [name async for _, rows in database.scan(("SELECT name FROM records", ())) for (name,) in rows]
            assert sorted(scanned) == sorted(TEXTS)

    asyncio.run(store())


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_manager_takes_any_name(make_cluster, new_database, encoding):
    cluster = make_cluster(f'store = "{new_database(encoding)}"')
    client, epoch = cluster.client, cluster.http("/v1/describe", {})
    job = cluster.submit("echo 训练", name="训练 café")
    assert [(each.id, each.name) for each in client.jobs(name="训练 café")] == [(job.id, "训练 café")]
    assert cluster.http("/v1/list-jobs", {"search": "训"})[1].count('"id"') == 1
    assert cluster.http("/v1/submit", {"program": {"argv": ["true"]}, "name": "\ud800"})[0] == 400
    assert cluster.http("/v1/submit", {"program": {"argv": ["true"]}, "placing": {"tags": ["a\0"]}})[0] < 500
    for query in ("\0", b"\xed\xa0\x80"):
        assert cluster.http(f"{PAGES}/jobs?q={quote(query)}")[0] < 500
    assert cluster.http("/v1/describe", {})[1].split("private")[0] == epoch[1].split("private")[0]
    cluster.head.stop("manager")
    assert cluster.start().client.jobs(name="训练 café")
