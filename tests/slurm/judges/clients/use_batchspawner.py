"""batchspawner's SlurmSpawner, with no hub: starts a small server, fetches its page, and stops it."""

import asyncio
import json
import os
import shlex
import sys
from pathlib import Path
from unittest.mock import Mock
from urllib.request import ProxyHandler, build_opener

from batchspawner import SlurmSpawner
from jupyterhub.objects import Hub
from witness import LOGIN, place, report, until

PORT = 8888


def serve():
    from http.server import HTTPServer, SimpleHTTPRequestHandler

    server = HTTPServer((place()["host"], PORT), SimpleHTTPRequestHandler)
    report("page", **place(token=os.environ["JUPYTERHUB_API_TOKEN"], leaked="HUB_SECRET" in os.environ))
    server.serve_forever()


async def spawn():
    """In place of sudo, `env` adds only what leads to the cluster's commands."""
    leading = [f"{name}={os.environ[name]}" for name in ("PATH", "SLURM_CONF", "TREADLE_HOME") if name in os.environ]
    user = Mock(url="/user/root/", escaped_name="root", id=1)
    user.name = "root"
    spawner = SlurmSpawner(
        user=user,
        hub=Hub(ip=LOGIN),
        db=Mock(),
        api_token="the-token",
        exec_prefix=shlex.join(["env", "HUB_SECRET=1", *leading]),
        batchspawner_singleuser_cmd=sys.executable,
        cmd=[__file__, "serve"],
        req_homedir=str(Path.cwd()),
        req_partition="short",
        req_runtime="00:10:00",
        req_memory="1G",
        req_nprocs="2",
        req_gres="gpu:v100:1",
        req_options="--hold",
    )
    spawner.mock_port = PORT  # which the server would tell the hub
    starting = asyncio.create_task(spawner.start())
    while not spawner.job_status and not starting.done():
        await asyncio.sleep(0.1)
    job, answers = spawner.job_id, [spawner.job_status]
    await spawner.run_command(f"scontrol release {job}")
    host, port = await starting
    answers.append(spawner.job_status)
    until(Path("page.json").exists)
    page = json.load(build_opener(ProxyHandler({})).open(f"http://{host}:{port}/page.json"))
    polls = [await spawner.poll()]
    await spawner.stop()
    polls.append(await spawner.poll())
    report(job=job, answers=answers, page=page, polls=polls)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else asyncio.run(spawn())
