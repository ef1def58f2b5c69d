"""Serves PMI, by which the ranks of an MPI program find each other. Each task has a socket, and picks version 1 or 2.

A message of version 1 is a line of `key=value` words. One of version 2 is six characters that give its length, and
`key=value;` pairs, in which a semicolon is doubled. Every client begins in version 1.
"""

import os
import re
import socket
from collections.abc import Callable
from itertools import groupby

from treadle.slurm.stepd.frames import NodePlan

LONGEST_MESSAGE_BYTES = 2**20
LONGEST_VALUE = 1024  # that clients are told to keep to
_LENGTH_BYTES = 6
_PAIR = re.compile(r"([^=;]+)=((?:[^;]|;;)*);")
Fields = dict[str, str]


class PmiClient:
    """One task's end of the talk."""

    def __init__(self, rank: int, wire: socket.socket) -> None:
        self.rank = rank
        self.wire = wire
        self.version = 1
        self.unread = b""

    def next_request(self) -> Fields | None:
        if self.version == 1:
            line, whole, rest = self.unread.partition(b"\n")
            if not whole:
                return None
            self.unread = rest
            head, has_value, value = line.decode("latin-1").partition(" value=")  # which may hold spaces
            return dict(word.partition("=")[::2] for word in head.split()) | ({"value": value} if has_value else {})
        if len(self.unread) < _LENGTH_BYTES:
            return None
        if len(self.unread) < (end := _LENGTH_BYTES + max(0, int(self.unread[:_LENGTH_BYTES]))):
            return None
        body, self.unread = self.unread[_LENGTH_BYTES:end].decode("latin-1"), self.unread[end:]
        return {key: value.replace(";;", ";") for key, value in _PAIR.findall(body)}

    def answer(self, request: Fields, fields: Fields) -> None:
        """Version 1 names its answer in `fields`."""
        if self.version == 1:
            text = " ".join(f"{key}={value}" for key, value in fields.items()) + "\n"
        else:
            thread = {"thrid": request["thrid"]} if "thrid" in request else {}
            fields = {"cmd": f"{request.get('cmd')}-response"} | thread | {"rc": "0"} | fields
            body = "".join(f"{key}={value.replace(';', ';;')};" for key, value in fields.items())
            text = f"{len(body):<{_LENGTH_BYTES}}{body}"
        try:
            self.wire.sendall(text.encode("latin-1"))
        except OSError:  # it has ended
            return


class PmiServer:
    """One node's copy of the step's keys and values. A barrier goes through srun, which hands them round."""

    def __init__(self, plan: NodePlan, fence: Callable[[bytes], None], abort: Callable[[], None]) -> None:
        self.clients: dict[int, PmiClient] = {}  # by descriptor
        self._plan = plan
        self._fence = fence
        self._abort = abort
        self._size = str(len(plan.pmi_nodes))
        self._job = {"PMI_process_mapping": _mapping(plan.pmi_nodes), "universeSize": self._size}
        self._values: Fields = {}
        self._fresh: Fields = {}  # put here since the last barrier
        self._at_barrier: list[tuple[PmiClient, Fields]] = []
        ranks = [str(task.rank) for task in plan.tasks]
        self._node_values = {"localRanksCount": str(len(ranks)), "localRanks": ",".join(ranks)}
        self._awaiting_node_value: list[tuple[PmiClient, Fields]] = []

    def connect(self, rank: int) -> int:
        """Returns the task's end of its socket."""
        own, theirs = socket.socketpair()
        self.clients[own.fileno()] = PmiClient(rank, own)
        return theirs.detach()

    def serve(self, descriptor: int) -> None:
        """One that sends nonsense is hung up on."""
        client = self.clients[descriptor]
        try:
            data = os.read(descriptor, 2**16)
            client.unread += data
            while (request := client.next_request()) is not None:
                if (
                    fields := (self._version_1 if client.version == 1 else self._version_2)(client, request)
                ) is not None:
                    client.answer(request, fields)
                    client.version = 2 if fields.get("pmi_version") == "2" else client.version
        except (OSError, KeyError, ValueError):
            data = b""
        if not data or len(client.unread) > LONGEST_MESSAGE_BYTES:
            self.clients.pop(descriptor).wire.close()

    def release(self, everyones: bytes) -> None:
        """Ends a barrier, at which all the step's tasks have arrived."""
        words = everyones.decode("latin-1").split("\0")
        self._values |= zip(words[::2], words[1::2], strict=False)
        arrived, self._at_barrier = self._at_barrier, []
        for client, request in arrived:
            client.answer(request, {"cmd": "barrier_out", "rc": "0"} if client.version == 1 else {})

    def _version_1(self, client: PmiClient, request: Fields) -> Fields | None:
        """The answer, unless it comes later or never."""
        match request["cmd"]:
            case "init":
                version, minor = ("2", "0") if request.get("pmi_version") == "2" else ("1", "1")
                return {"cmd": "response_to_init", "rc": "0", "pmi_version": version, "pmi_subversion": minor}
            case "get_maxes":
                longest = {"kvsname_max": "256", "keylen_max": "64", "vallen_max": str(LONGEST_VALUE)}
                return {"cmd": "maxes", "rc": "0"} | longest
            case "get_appnum":
                return {"cmd": "appnum", "rc": "0", "appnum": "0"}
            case "get_universe_size":
                return {"cmd": "universe_size", "rc": "0", "size": self._size}
            case "get_my_kvsname":
                return {"cmd": "my_kvsname", "rc": "0", "kvsname": self._plan.step}
            case "put":
                self._put(request)
                return {"cmd": "put_result", "rc": "0"}
            case "get":
                value = self._values.get(request["key"], self._job.get(request["key"]))
                return {"cmd": "get_result"} | (
                    {"rc": "1", "msg": "no_such_key"} if value is None else {"rc": "0", "value": value}
                )
            case "barrier_in":
                self._arrive(client, request)
            case "finalize":
                return {"cmd": "finalize_ack", "rc": "0"}
            case "abort":
                self._abort()
            case other:
                return {"cmd": f"{other.partition('_')[0]}_result", "rc": "1", "msg": "not_supported"}
        return None

    def _version_2(self, client: PmiClient, request: Fields) -> Fields | None:
        match request["cmd"]:
            case "fullinit":
                versions = {"pmi-version": "2", "pmi-subversion": "0", "debugged": "FALSE", "pmiverbose": "FALSE"}
                return versions | {"rank": str(client.rank), "size": self._size, "appnum": "0"}
            case "job-getid":
                return {"jobid": self._plan.step}
            case "kvs-put":
                self._put(request)
                return {}
            case "kvs-get":
                return _found(self._values.get(request["key"]))
            case "kvs-fence":
                self._arrive(client, request)
            case "info-getjobattr":
                return _found(self._job.get(request["key"]))
            case "info-putnodeattr":
                self._node_values[request["key"]] = request["value"]
                for waiter in [each for each in self._awaiting_node_value if each[1]["key"] == request["key"]]:
                    self._awaiting_node_value.remove(waiter)
                    waiter[0].answer(waiter[1], _found(request["value"]))
                return {}
            case "info-getnodeattr" if request["key"] in self._node_values or request.get("wait", "").upper() != "TRUE":
                return _found(self._node_values.get(request["key"]))
            case "info-getnodeattr":
                self._awaiting_node_value.append((client, request))
            case "finalize":
                return {}
            case "abort":
                self._abort()
            case _:
                return {"rc": "1", "errmsg": "not supported"}
        return None

    def _put(self, request: Fields) -> None:
        self._values[request["key"]] = self._fresh[request["key"]] = request["value"]

    def _arrive(self, client: PmiClient, request: Fields) -> None:
        self._at_barrier.append((client, request))
        if len(self._at_barrier) == len(self._plan.tasks):
            fresh, self._fresh = self._fresh, {}
            self._fence("".join(f"{key}\0{value}\0" for key, value in fresh.items()).encode("latin-1"))


def _found(value: str | None) -> Fields:
    return {"found": "FALSE"} if value is None else {"found": "TRUE", "value": value}


def _mapping(nodes: list[int]) -> str:
    """Where the ranks are, as blocks of a first node, a number of nodes, and the ranks in a row on each."""
    blocks: list[list[int]] = []
    for node, ranks in groupby(nodes):
        count = len(list(ranks))
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (node, count):
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, count])
    return f"(vector,{','.join(f'({first},{count},{ranks})' for first, count, ranks in blocks)})"
