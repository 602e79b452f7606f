import json
import os
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest

from tests.support import COMMAND, wait_until


class Server:
    """The real command, in a process of its own."""

    def __init__(self, folder, arguments):
        self.log = folder / "server.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *map(str, arguments), "--no-browser"], stdout=log, stderr=log, cwd=folder
            )
        wait_until(lambda: "token=" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.address = self.log.read_text().split("Answer at ")[1].split()[0]
        self.origin, self.token = self.address.split("/?token=")

    def request(self, path, body=None, **headers):
        headers = {"Content-Type": "application/json", "X-Token": self.token, **headers}
        data = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(self.origin + path, data, headers)) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def view(self, tab="one", **more):
        def settled():
            view = json.loads(self.request("/view", {"tab": tab, **more})[1])
            return view["state"] != "choosing" and view

        return wait_until(settled)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(autouse=True)
def patience():
    from playwright.sync_api import expect

    expect.set_options(timeout=120_000)


@pytest.fixture
def serve(tmp_path):
    started = []

    def start(*arguments):
        started.append(Server(tmp_path, arguments))
        return started[-1]

    yield start
    for server in started:
        server.kill()


@pytest.fixture
def browser(chromium):
    yield chromium
    for window in chromium.contexts:
        window.close()


@pytest.fixture(scope="module")
def chromium():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not path:
        pytest.skip("needs Chromium: put it on PATH, or name it in CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path,
            args=["--disable-quic", "--disable-gpu", "--disable-software-rasterizer"],
        )
