"""Fixtures for a suite that runs as `softib run -- pytest`."""

import os
import shlex
import subprocess
from collections.abc import Callable, Iterator

import pytest


def softib(*arguments: str) -> None:
    subprocess.run(["softib", *arguments], check=True)


def pytest_configure() -> None:
    if "SOFTIB_FABRIC" not in os.environ:
        raise pytest.UsageError("these tests need a fabric: softib run -- pytest")


@pytest.fixture
def serve() -> Iterator[Callable[[str, int], None]]:
    """Starts a server and waits until it listens. It is killed after the test."""
    servers: list[subprocess.Popen[bytes]] = []

    def start(line: str, port: int) -> None:
        servers.append(subprocess.Popen(shlex.split(line)))
        softib("wait", str(port))

    yield start
    for server in servers:
        server.kill()
        server.wait()


@pytest.fixture
def fault() -> Iterator[Callable[[str], None]]:
    """Puts a rule into force until the end of the test."""
    yield lambda rule: softib("fault", rule)
    softib("fault", "heal")
