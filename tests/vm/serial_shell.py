"""Runs inside the virtual machine: takes shell commands from its second serial port, and answers, in lines of JSON."""

import json
import os
import subprocess
import tempfile
import tty

port = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
tty.setraw(port)
with os.fdopen(port, "rb") as requests, os.fdopen(os.dup(port), "w") as answers:
    print(json.dumps("ready"), file=answers, flush=True)
    for line in requests:
        command, timeout_s = json.loads(line)
        with tempfile.TemporaryFile("w+", errors="replace") as output:  # a daemon may keep a pipe open
            argv = ["timeout", "--foreground", "--kill-after=5", str(timeout_s), "sh", "-c", command]
            code = subprocess.call(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            output.seek(0)
            print(json.dumps([code, output.read()]), file=answers, flush=True)
