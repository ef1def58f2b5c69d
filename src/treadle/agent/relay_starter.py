"""Starts the relays that copy tasks' output to their logs, and spares one for a short task that writes nothing.

    python -I -S relay_starter.py

Each message on descriptor 0 is a relay's command, with the descriptors that it is to have. This outlives the agent, so
a stream that has been handed over is relayed whatever happens to the agent.
"""

import os
import select
import signal
import socket
import time

NUMBERS = (0, 1, 4)  # that a relay gives to its source, its log and the start script's notes
PATIENCE_S = 0.5  # a stream that lasts gets its relay anyway, so that no long task depends on this process
LINGER_S = 10
LONGEST_COMMAND_BYTES = 2**20


def main(link: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the kernel reaps the relays
    waiting: dict[int, tuple[float, list[bytes], list[int]]] = {}  # by source: until when, command and descriptors
    poll, buffer, linked = select.poll(), bytearray(LONGEST_COMMAND_BYTES), True
    poll.register(link, select.POLLIN)
    while linked or waiting:
        events = dict(poll.poll(1000 * (PATIENCE_S if waiting else LINGER_S)))
        if not events and not waiting:
            link.shutdown(socket.SHUT_RD)  # what was sent until now is still read; the next sender starts another
        for source, (until_s, argv, files) in list(waiting.items()):
            needed = events[source] & select.POLLIN if source in events else until_s < time.monotonic()
            if _start(argv, files) if needed else source in events:
                poll.unregister(source)
                del waiting[source]
                for file in files:
                    os.close(file)
        if link.fileno() in events:
            size, rights, *_ = link.recvmsg_into([buffer], socket.CMSG_SPACE(4 * len(NUMBERS)), socket.MSG_CMSG_CLOEXEC)
            if linked := size > 0:
                files = memoryview(rights[0][2]).cast("i").tolist()
                waiting[files[0]] = time.monotonic() + PATIENCE_S, bytes(buffer[:size]).split(b"\0"), files
                poll.register(files[0], select.POLLIN)
            else:
                poll.unregister(link)


def _start(argv: list[bytes], files: list[int]) -> bool:
    actions = [(os.POSIX_SPAWN_DUP2, file, number) for file, number in zip(files, NUMBERS, strict=True)]
    try:
        os.posix_spawn(argv[0], argv, {}, file_actions=actions, setsigdef=(signal.SIGCHLD, signal.SIGPIPE))
    except OSError:  # the machine is out of processes or memory for now, and the pipe keeps the output
        time.sleep(PATIENCE_S)
        return False
    return True


if __name__ == "__main__":
    main(socket.socket(fileno=0))
