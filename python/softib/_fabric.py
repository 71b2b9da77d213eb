"""A private fabric, and commands on its nodes."""

from __future__ import annotations

import itertools
import json
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._command import SoftibError, executable
from ._process import Process
from ._report import Finding, HeldRun

SECONDS_TO_ANSWER = 30


class Fabric:
    """Runs from its making until `stop`, or the end of a `with` block."""

    def __init__(
        self,
        *,
        nodes: Sequence[str] | None = None,
        link: str | None = None,
        topology: str | os.PathLike[str] | None = None,
        strict: bool = False,
        suppress: str | os.PathLike[str] | None = None,
        options: str | Sequence[str] = (),
    ) -> None:
        if nodes is None and topology is None:
            nodes = ("a", "b")
        if nodes is not None and not isinstance(nodes, str):
            nodes = ",".join(nodes)
        # A test may change its directory before the next watcher starts.
        self._suppress = [f"--suppress={Path(suppress).absolute()}"] if suppress else []
        named = {"nodes": nodes, "link": link, "topology": topology}
        words = [
            f"--{key}={os.fspath(it)}" for key, it in named.items() if it is not None
        ]
        words += ["--strict"] * strict + self._suppress + _words(options)

        self._fatal = ("error", "hazard") if "--strict" in words else ("error",)
        self._allowed: set[str] = set()
        self._findings: list[Finding] = []
        self._processes: list[Process] = []
        self._numbers = itertools.count()
        self._watcher: HeldRun | None = None
        self._is_running = True
        # It outlives the fabric, so that a command's output can still be read.
        self._logs = tempfile.TemporaryDirectory(prefix="softib-python-")
        try:
            self._owner = HeldRun(words, None, self._new_log())
        except BaseException:
            self._logs.cleanup()
            raise
        try:
            self._watcher = self._watch()
        except BaseException:
            self._owner.end()
            raise

    def __enter__(self) -> Fabric:  # noqa: PYI034 (Self needs Python 3.11)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def run(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        *,
        node: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: float = 60,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end. A string is split into words, and no shell reads it."""
        process = self.start(command, node=node, env=env, cwd=cwd)
        return process.wait(timeout=timeout, check=check)

    def start(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        *,
        node: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        port: int | None = None,
        timeout: float = 60,
    ) -> Process:
        """Starts a command. With `port`, returns once something listens there."""
        process = Process(
            _words(command),
            launcher=[executable(), "run", f"--node={node or self._owner.node}", "--"],
            env={**self._environment(), **(env or {})},
            cwd=cwd,
            log=self._new_log(),
            fabric_status=lambda: self._ask("status", check=False).stdout,
        )
        self._processes.append(process)
        if port is not None:
            self._await_listener(process, port, timeout)
        return process

    def fault(self, rule: str) -> None:
        """Puts a rule into force."""
        self._ask("fault", "--", rule)

    def status(self) -> dict[str, Any]:
        """What `softib status --json` prints."""
        status: dict[str, Any] = json.loads(self._ask("status", "--json").stdout)
        return status

    def address(self, node: str) -> str:
        """The node's first IP address."""
        nodes = {it["name"]: it for it in self.status()["nodes"]}
        if node not in nodes:
            raise SoftibError(f"there is no node {node!r}, only {', '.join(nodes)}")
        for port in nodes[node]["ports"]:
            for address in port["addresses"]:
                return str(address).split("/")[0]
        raise SoftibError(f"node {node!r} has no IP address")

    def findings(self) -> list[Finding]:
        """All that the fabric has found so far."""
        # A report is complete only when its run ends, so a new watcher takes over.
        if self._watcher is not None:
            ended, self._watcher = self._watcher, self._watch()
            known = set(self._findings)
            self._findings += [it for it in ended.end() if it not in known]
        return list(self._findings)

    def allow(self, *kinds: str) -> None:
        """Keeps findings of these kinds out of `errors`."""
        self._allowed.update(kinds)

    def errors(self) -> list[Finding]:
        """The findings that fail a test: errors, and on a strict fabric hazards too."""
        return [
            it
            for it in self.findings()
            if it.severity in self._fatal and it.kind not in self._allowed
        ]

    def stop(self) -> None:
        """Kills the commands that still run, and ends the fabric."""
        if not self._is_running:
            return
        self._is_running = False
        watcher, self._watcher = self._watcher, None
        try:
            for process in self._processes:
                process._end()
            if watcher is not None:
                watcher.end()
        finally:
            self._findings = self._owner.end()

    def _await_listener(self, server: Process, port: int, timeout: float) -> None:
        if not 0 < port < 1 << 16:
            raise SoftibError(f"{port} is not a port")
        deadline = time.monotonic() + timeout
        while self._ask("wait", "--timeout=1", str(port), check=False).returncode != 0:
            if server.returncode is not None:
                raise server._error(f"{server._ending()} before it listened on {port}")
            if time.monotonic() > deadline:
                raise server._give_up(f"did not listen on {port} in {timeout:g} s")

    def _watch(self) -> HeldRun:
        options = [f"--node={self._owner.node}", *self._suppress]
        return HeldRun(options, self._environment(), self._new_log())

    def _ask(self, *args: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        answer = subprocess.run(
            [executable(), *args],
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=SECONDS_TO_ANSWER,
            check=False,
        )
        if check and answer.returncode != 0:
            raise SoftibError(answer.stderr.strip())
        return answer

    def _environment(self) -> dict[str, str]:
        if not self._is_running:
            raise SoftibError("the fabric has been stopped")
        # Commands may call softib too.
        path = [*os.get_exec_path(), os.path.dirname(executable())]
        return {**os.environ, **self._owner.variables, "PATH": os.pathsep.join(path)}

    def _new_log(self) -> Path:
        return Path(self._logs.name, str(next(self._numbers)))


def _words(command: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(command, str):
        return shlex.split(command)
    return [os.fspath(word) for word in command]
