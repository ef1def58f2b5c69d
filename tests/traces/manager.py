"""A real Hadoop ResourceManager on loopback."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

from tests.oracle import hadoop, harness
from tests.oracle.scenarios import CAPACITY, hadoop_xml

_LOGGING = """log4j.rootLogger=INFO,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d{ISO8601} %p %c: %m%n
"""
_QUEUES = {"root.queues": "etl,lab", "root.etl.capacity": 60, "root.lab.capacity": 40, "maximum-am-resource-percent": 1}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


class Manager:
    def __init__(self, url, log):
        self.url = url
        self.log = log

    def call(self, path, method="GET", body=None):
        address = f"{self.url}/ws/v1/cluster/{path}?user.name=ann"
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        with urlopen(Request(address, body and json.dumps(body).encode(), headers, method=method)) as reply:
            return json.loads(reply.read() or "null")

    def start(self, queue, **more):
        """Returns once the application's master has held its container for a second."""
        id = self.call("apps/new-application", "POST")["application-id"]
        launch = {"am-container-spec": {"commands": {"command": "true"}}, "resource": {"memory": 2048, "vCores": 1}}
        self.call("apps", "POST", {"application-id": id, "queue": queue, **launch, **more})
        until(lambda: self.call(f"apps/{id}")["app"]["vcoreSeconds"] > 0)
        return id

    def kill(self, id):
        self.call(f"apps/{id}/state", "PUT", {"state": "KILLED"})
        until(lambda: f"appId={id}" in self.log.read_text())


@contextmanager
def running(folder, settings):
    with ExitStack() as stack:
        node = stack.enter_context(socket.create_server(("127.0.0.1", 0)))  # it never answers a launch
        with socket.create_server(("127.0.0.1", 0)) as probe:
            web = f"127.0.0.1:{probe.getsockname()[1]}"
        ports = ("address", "scheduler.address", "resource-tracker.address", "admin.address")
        site = {f"yarn.resourcemanager.{name}": "127.0.0.1:0" for name in ports}
        site |= {"yarn.resourcemanager.hostname": "127.0.0.1", "yarn.resourcemanager.webapp.address": web, **settings}
        queues = hadoop_xml({CAPACITY + key: value for key, value in _QUEUES.items()})
        files = {"yarn-site.xml": hadoop_xml(site), "capacity-scheduler.xml": queues, "log4j.properties": _LOGGING}
        harness.save(folder, files)
        flags = (*hadoop.FOR_SHORT_RUNS, "--add-opens=java.base/java.lang=ALL-UNNAMED", f"-Djava.io.tmpdir={folder}")
        program = (Path(__file__).with_name("Manager.java"), str(node.getsockname()[1]))
        command = ["java", *flags, "-Duser.timezone=Asia/Kolkata", "-cp", f"{folder}:{hadoop.built()[1]}/*", *program]
        log = folder / "resourcemanager.log"
        output = stack.enter_context(log.open("w"))
        process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output, cwd=folder))
        stack.callback(process.kill)
        until(lambda: process.poll() is not None or "Added node" in log.read_text())
        assert process.poll() is None, log.read_text()[-3000:]
        yield Manager(f"http://{web}", log)
