"""A stand-in for `python` whose processes start with torch already imported.

Importing torch and what Lightning needs takes longer than most of the runs that tests start. So
the stand-in hands its arguments, environment and open files to a server, which has imported those
libraries once, and forks. The stand-in passes signals on and ends as the fork does, and if it is
killed, so is the fork. Lightning and deferkit are still imported anew, and ranks start warm too.

A test of what gets imported, or of a variable that those libraries read on import, must use
`sys.executable`. Run as a script, this file is the stand-in.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

LIBRARIES = (
    "torch.distributed.launcher",
    "torchmetrics",
    "torchvision",
    "hydra",
    "flask",
    "openpyxl",
    "pandas",
    "pyarrow.parquet",
    "sklearn.datasets",
    "sklearn.ensemble",
    "sklearn.linear_model",
    "skops.io",
)
PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)


def install(folder):
    """The stand-in's path. Its server imports on first use, and ends with this process."""
    import shlex
    import subprocess

    # Elsewhere it is not safe to fork a process that has loaded these libraries.
    if sys.platform != "linux":
        return sys.executable
    path, address = folder / "python", str(folder / "socket")
    script = shlex.join([sys.executable, "-IS", __file__, address])
    path.write_text(f'#!/bin/bash\nexec {script} "$@"\n')
    path.chmod(0o700)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        code = f"import warm_python; warm_python.serve({listener.fileno()}, {str(path)!r})"
        install.server = subprocess.Popen(
            [sys.executable, "-c", code],
            cwd=Path(__file__).parent,
            stdin=subprocess.PIPE,
            start_new_session=True,
            pass_fds=[listener.fileno()],
        )
    return str(path)


def stand_in(address, arguments):
    files = [int(file.name) for file in [*Path("/proc/self/fd").iterdir()] if file.exists()]
    request = [arguments, dict(os.environ), str(Path.cwd()), files]
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    socket.send_fds(server, [b"\n"], files)
    server.sendall(json.dumps(request).encode() + b"\n")
    replies = server.makefile()
    fork = int(replies.readline())
    for number in PASSED_ON:
        signal.signal(number, lambda number, _: os.kill(fork, number))
    status = int(replies.readline())
    if status < 0:
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(listener, path):
    import atexit
    import gc
    import importlib
    import select

    listener = socket.socket(fileno=listener)
    sys.executable, sys.path, statuses = path, sys.path[1:], []
    atexit.register(end_at_once, statuses)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        gc.disable()
        for name in LIBRARIES:
            importlib.import_module(name)
        gc.freeze()
        gc.enable()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        client = listener.accept()[0]
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            try:
                run(*fork_for(client))
            except SystemExit as stop:
                statuses.append(stop.code or 0)
                raise
            return statuses.append(0)
        client.close()
    os._exit(0)


def end_at_once(statuses):
    """The last exit handler. Taking the libraries apart would copy all their pages."""
    if statuses and isinstance(statuses[0], int):
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(statuses[0])


def fork_for(client):
    """Returns the request in the fork. This process stays behind to report how the fork ends."""
    import threading

    _, received, _, _ = socket.recv_fds(client, 1, 200)
    request = json.loads(client.makefile().readline())
    if not (fork := os.fork()):
        client.close()
        os.setsid()  # so that one which kills its group kills only what it has started
        return *request, received
    for file in received:
        os.close(file)

    def kill_with_the_stand_in():
        with suppress(OSError):
            client.recv(1)
        os.kill(fork, signal.SIGKILL)

    with suppress(OSError):
        client.sendall(b"%d\n" % fork)
    threading.Thread(target=kill_with_the_stand_in).start()
    # Left unreaped, the fork keeps its id, so the kill can reach no other process.
    ended = os.waitid(os.P_PID, fork, os.WEXITED | os.WNOWAIT)
    with suppress(OSError):
        client.sendall(b"%d\n" % (ended.si_status * (1 if ended.si_code == os.CLD_EXITED else -1)))
    os._exit(0)


def run(arguments, environment, folder, files, received):
    """Do as `python` would with these arguments."""
    import fcntl
    import runpy
    import types
    from itertools import dropwhile

    import numpy
    import torch

    spare = [fcntl.fcntl(file, fcntl.F_DUPFD, max(files) + 1) for file in received]
    for file in received:
        os.close(file)
    for number, file in zip(files, spare, strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    # Forks that shared a random state would agree by accident.
    numpy.random.seed()
    torch.default_generator.seed()
    # The server's own streams remember what kind of file they had.
    sys.stdout, sys.stderr = (os.fdopen(number, "w", 1, closefd=False) for number in (1, 2))
    sys.path[:0] = [folder, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    first, *rest = dropwhile(lambda word: word in ("-u", "-B"), arguments)
    if first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], vars(main))
    else:
        sys.argv, sys.path[0] = [first, *rest], str(Path(first).resolve().parent)
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    stand_in(sys.argv[1], sys.argv[2:])
