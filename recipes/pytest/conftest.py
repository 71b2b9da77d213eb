"""For a suite that calls the verbs in pytest's own process: `softib run -- pytest`."""

import os

import pytest


def pytest_configure() -> None:
    if "SOFTIB_FABRIC" not in os.environ:
        raise pytest.UsageError("these tests need a fabric: softib run -- pytest")
