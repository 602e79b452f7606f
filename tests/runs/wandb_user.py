"""A user with a new home folder, whose wandb client can reach nothing but the stand-in."""

import os
import select
import socket
import sys
from contextlib import contextmanager

import pytest
import wandb

from tests.runs.wandb_server import KEY, StandIn
from tests.support import run_process


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"http://127.0.0.1:{probe.getsockname()[1]}"


def wandb_command(*arguments):
    done = run_process(*arguments, command=[sys.executable, "-m", "wandb"], timeout=100)
    assert done.status == 0, done.err
    # The client in this process reads its settings once.
    wandb.teardown()


@contextmanager
def new_user(home):
    """Yields the stand-in. The user has no key yet."""
    dead_end = socket.create_server(("127.0.0.1", 0))
    with dead_end, StandIn() as server, pytest.MonkeyPatch.context() as patch:
        for name in [*os.environ]:
            if name.startswith(("WANDB_", "XDG_", "NETRC")) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_BASE_URL", server.url)
        # Should a fault lose that address, the default host is still out of reach.
        patch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{dead_end.getsockname()[1]}")
        patch.chdir(home)
        wandb.teardown()
        try:
            yield server
        finally:
            server.answering.set()
            wandb.teardown()
        assert not select.select([dead_end], [], [], 0)[0], "The client tried another host."


def log_in(server):
    """Afterwards, only the files that the command wrote name the host and the key."""
    wandb_command("login", "--host", server.url, KEY)
    del os.environ["WANDB_BASE_URL"]
