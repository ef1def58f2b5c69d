"""A token ends at once, and with its user's account."""

from pathlib import Path

import pytest

from tests.live.rig import ANN, until
from treadle import Client
from treadle.protocol.client import CreateToken, Describe, Join, ListTokens, RevokeToken
from treadle.protocol.errors import Forbidden, Unidentified

TALKER = "echo before; until [ -e go ]; do sleep 0.1; done; echo after; exec sleep 600"


@pytest.mark.parametrize("loss", ["token", "admin"])
def test_an_open_stream_ends_with_the_right_to_it(make_cluster, loss):
    cluster = make_cluster('admins = ["boss"]')
    cluster.add_node("a")
    call, job = cluster.client.connection.call, cluster.submit(TALKER)
    pieces = (piece.stdout for piece in cluster.remote_client("boss").output(job, follow=True) if piece.stdout)
    assert next(pieces) == b"before\n"
    if loss == "token":
        call(RevokeToken(next(token.id for token in call(ListTokens()) if token.name == "boss")))
    else:
        cluster.head.configure("[manager]\nallow_root = true")
        cluster.head.treadle("reload")
    (cluster.work / "go").touch()
    with pytest.raises(Unidentified if loss == "token" else Forbidden):
        next(pieces)


def test_a_token_ends_with_its_account(make_cluster, as_root, tmp_path):
    accounts, others = tmp_path / "passwd", Path("/etc/passwd").read_text()
    accounts.write_text(f"{others}left:x:61001:100::/:\nreplaced:x:61002:100::/:\n")
    cluster = make_cluster('admins = ["left"]', start=False)
    cluster.head.prefix = ("unshare", "--mount", "sh", "-c", f'mount --bind {accounts} /etc/passwd && exec "$@"', "sh")
    cluster.start()
    clients = {user: cluster.remote_client(user) for user in ("left", "replaced", "only-on-nodes", ANN)}
    join_ticket = clients["left"].connection.call(CreateToken("join"))

    def known(user):
        try:
            return clients[user].connection.call(Describe()).user == user
        except Unidentified as refusal:
            assert "no longer exists" in str(refusal)

    assert all(map(known, clients))
    accounts.write_text(f"{others}replaced:x:61003:100::/:\n")
    until(lambda: not known("left") and not known("replaced"))
    assert known("only-on-nodes") and known(ANN)
    with pytest.raises(Unidentified, match="no longer exists"):
        Client(join_ticket).connection.call(Join("a", root=True))
