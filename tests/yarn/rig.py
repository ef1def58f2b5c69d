"""A cluster with YARN on, and a small client of its RPC for what Hadoop's own cannot be made to say."""

import base64
import hashlib
import json
import re
import socket
from contextlib import AbstractContextManager, ExitStack
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from tests.live.rig import until
from treadle.yarn.wire import rpc
from treadle.yarn.wire.containers import (
    AllocateRequest,
    AllocateResponse,
    RegisterApplicationMasterRequest,
    RegisterApplicationMasterResponse,
    StartContainerRequest,
    StartContainersResponse,
)
from treadle.yarn.wire.ids import ApplicationId
from treadle.yarn.wire.proto import One, Pair, Proto, decode, encode
from treadle.yarn.wire.reports import ApplicationReport
from treadle.yarn.wire.submission import ApplicationSubmissionContext, ContainerLaunchContext, Resource, ResourceRequest
from treadle.yarn.wire.writable import WritableReader, delimited

CLIENT, SCHEDULER, NODE = "ApplicationClientProtocolPB", "ApplicationMasterProtocolPB", "ContainerManagementProtocolPB"


class Yarn:
    def __init__(self, cluster, *options):
        self.cluster, self.client, self.conf = cluster, cluster.client, cluster.folder / "conf"
        self.enable("--port=0", "--web-port=0", "--proxy-port=0", *options)
        self.port, self.web_port = (
            int(re.search(rf"{name}</name><value>[\d.]+:(\d+)", (self.conf / "yarn-site.xml").read_text())[1])
            for name in ("resourcemanager.address", "webapp.address")
        )

    def enable(self, *options, **more):
        return self.cluster.head.treadle("yarn", "enable", self.conf, *options, **more)

    def http(self, method, path, body=None, headers=None):
        """The status, and the JSON or else the text."""
        url = path if "://" in path else f"http://127.0.0.1:{self.web_port}/ws/v1/cluster/{path}"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = Request(url, data, {"Content-Type": "application/json"} | (headers or {}), method=method)
        try:
            response = build_opener(ProxyHandler({})).open(request)
        except HTTPError as error:
            response = error
        with response:
            text = response.read().decode()
        return response.status, json.loads(text) if text and "json" in response.headers.get(
            "Content-Type", ""
        ) else text

    def get(self, path):
        status, body = self.http("GET", path)
        assert status == 200, body
        return body

    def form(self, command, files=None, env=None, **more):
        container = {
            "commands": {"command": command},
            "environment": {"entry": [{"key": key, "value": value} for key, value in (env or {}).items()]},
            "local-resources": {"entry": [{"key": key, "value": value} for key, value in (files or {}).items()]},
        }
        return {
            "application-id": self.http("POST", "apps/new-application")[1]["application-id"],
            "resource": {"memory": 256, "vCores": 1},
            "max-app-attempts": 1,
            "am-container-spec": container,
        } | {name.replace("_", "-"): value for name, value in more.items()}

    def submit(self, *parts, **more):
        form = self.form(*parts, **more)
        status, body = self.http("POST", "apps", form)
        assert status == 202, body
        return form["application-id"]

    def run(self, *parts, **more):
        """The ended job, and its output."""
        job = self.client.wait(job_of(self.submit(*parts, **more)))
        return job, self.logs(job.id)

    def logs(self, job, *options):
        printed = self.cluster.head.treadle("logs", job, *options)
        return printed.stdout + printed.stderr

    def latest_application(self):
        return self.get("apps?limit=1")["apps"]["app"][0]["id"]

    def await_state(self, application, state):
        until(lambda: self.get(f"apps/{application}/state")["state"] == state, f"{application} to be {state}")


def job_of(application):
    return str(int(str(application).split("_")[2]))


def local_file(path, type="FILE", **more):
    return {"resource": f"file://{path}", "type": type, "timestamp": path.stat().st_mtime_ns // 10**6, **more}


class Thrown(Exception):
    pass


def frame(call_id, *messages):
    header = rpc.RpcRequestHeader(call_id << 1 ^ call_id >> 31)
    body = b"".join(delimited(each if isinstance(each, bytes) else encode(each)) for each in (header, *messages))
    return len(body).to_bytes(4) + body


def opening(user="whoever"):
    return rpc.GREETING + b"\0\0" + frame(-3, rpc.IpcConnectionContext(One(user)))


def call_frame(protocol, method, body=b""):
    return frame(1, encode(Pair(method, protocol), Pair[str, str]), body)


class Wire(AbstractContextManager):
    def __init__(self, port, protocol=CLIENT, token=None, host="127.0.0.1", user="whoever"):
        self.socket, self.protocol = socket.create_connection((host, port), 60), protocol
        if token:
            self._prove(token)
        self.socket.sendall(frame(-3, b"") if token else opening(user))

    def __call__(self, method, request=None, reply=Proto, kind=None):
        self.socket.sendall(call_frame(self.protocol, method, encode(request or Proto(), kind)))
        return self._receive(reply)

    def __exit__(self, *_):
        self.socket.close()

    def _prove(self, token):
        self.socket.sendall(rpc.GREETING + b"\0\xdf" + frame(-33, rpc.RpcSasl(1)))
        offer = self._receive(rpc.RpcSasl).methods[0]
        nonce = re.search(rb'nonce="(.*?)"', offer.challenge)[1]
        name, password = base64.b64encode(token.identifier), base64.b64encode(token.password)
        key = _md5(hashlib.md5(b"%b:default:%b" % (name, password)).digest() + b":%b:c" % nonce)
        proof = _md5(b"%b:%b:00000001:c:auth:%b" % (key, nonce, _md5(b"AUTHENTICATE:/default")))
        said = b'username="%b",nc=00000001,cnonce="c",digest-uri="/default",response=%b' % (name, proof)
        self.socket.sendall(frame(-33, rpc.RpcSasl(2, said, [offer])))
        self._receive(rpc.RpcSasl)

    def _receive(self, kind):
        length = int.from_bytes(self.socket.recv(4, socket.MSG_WAITALL))
        with self.socket.makefile("rb") as stream:
            reader = WritableReader(stream.read(length))
        header = decode(rpc.RpcResponseHeader, reader.delimited())
        if header.status:
            raise Thrown(f"{header.java_class}: {header.error}")
        return decode(kind, reader.delimited())


def submit_by_rpc(yarn, *command, **fields):
    with Wire(yarn.port) as client:
        id = client("getNewApplication", reply=One[ApplicationId]).value
        context = ContainerLaunchContext(command=list(command))
        submission = ApplicationSubmissionContext(id, context, size=Resource(128, 1), **fields)
        client("submitApplication", One(submission), kind=One[ApplicationSubmissionContext])
    return id


class Master(ExitStack):
    """A registered one. Without a token, it is that of a new unmanaged application."""

    def __init__(self, yarn, token=None, **fields):
        super().__init__()
        self.yarn, self.token = yarn, token
        self.node_tokens, self.ended, self._response_id = {}, {}, 0
        if not token:
            self.id = submit_by_rpc(yarn, unmanaged=True, **fields)
            with Wire(yarn.port) as client:
                report = client("getApplicationReport", One(self.id), One[ApplicationReport], One[ApplicationId]).value
            self.token = report.master_token
        self.dial()
        self.registration = self.scheduler(
            "registerApplicationMaster", RegisterApplicationMasterRequest(), RegisterApplicationMasterResponse
        )

    def dial(self):
        self.scheduler = self.enter_context(Wire(self.yarn.port, SCHEDULER, self.token))

    def beat(self, response_id=None, count=None, memory_mib=128):
        asks = [] if count is None else [ResourceRequest(One(0), "*", Resource(memory_mib, 1), count)]
        request = AllocateRequest(asks, response_id=self._response_id if response_id is None else response_id)
        reply = self.scheduler("allocate", request, AllocateResponse)
        self._response_id = reply.response_id
        self.node_tokens |= {str(each.key): each.value for each in reply.node_tokens}
        self.ended |= {str(status.id): status for status in reply.ended}
        return reply

    def start(self, node, node_token, token, command="true", **more):
        with Wire(node.port, NODE, node_token, node.host) as wire:
            start = StartContainerRequest(ContainerLaunchContext(command=[command], **more), token)
            return wire("startContainers", One([start]), StartContainersResponse, One[list[StartContainerRequest]])


def _md5(data):
    return hashlib.md5(data).hexdigest().encode()
