"""The `fabric` fixture. pytest loads this through the wheel's entry point."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import pytest

from ._command import SoftibError
from ._fabric import Fabric

_Hook = TypeVar("_Hook")
# Before pluggy 1.1, it has no types.
_hookimpl: Callable[..., Callable[[_Hook], _Hook]] = pytest.hookimpl

# Not `item.funcargs`, since a suite may have a `fabric` fixture of its own.
_fabrics: dict[pytest.Item, Fabric] = {}
_failed_for_findings: set[pytest.Item] = set()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "fabric(nodes=, link=, topology=, strict=, suppress=, options=): "
        "describes the test's softib fabric",
    )


@pytest.fixture
def fabric(request: pytest.FixtureRequest) -> Iterator[Fabric]:
    """A private softib fabric, by default of nodes a and b. An error finding fails the test."""
    item = request.node
    settings: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("fabric"))):
        if marker.args:
            raise TypeError(
                "the fabric marker takes only keywords, such as link='roce'"
            )
        settings.update(marker.kwargs)
    settings.update(getattr(request, "param", {}))
    try:
        with Fabric(**settings) as _fabrics[item]:
            yield _fabrics[item]
        # Other fixtures' teardown, and the end of the commands, may have brought more.
        if item not in _failed_for_findings:
            _fail_for_findings(item)
    finally:
        _fabrics.pop(item, None)
        _failed_for_findings.discard(item)


@_hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Follows a test's body if that passed, so the test counts as failed and not as an error."""
    if item in _fabrics:
        _fail_for_findings(item)


@_hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Shows the findings beside a test that failed by itself, since they often say why."""
    report = (yield).get_result()
    if report.failed and item in _fabrics and item not in _failed_for_findings:
        # A fabric that has failed says so at teardown.
        with contextlib.suppress(SoftibError):
            if findings := _fabrics[item].findings():
                text = "\n".join(map(str, findings))
                report.sections.append(("softib's findings", text))
            if _fabrics[item].errors():
                _failed_for_findings.add(item)


def _fail_for_findings(item: pytest.Item) -> None:
    if errors := _fabrics[item].errors():
        _failed_for_findings.add(item)
        pytest.fail("\n".join(f"softib: {it}" for it in errors), pytrace=False)
