"""A `softib run` that lasts until we end it, and what it reports."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from ._command import SoftibError, executable

# With these, `softib run --node` joins the fabric as if it were inside the run.
VARIABLES = ("SOFTIB_FABRIC", "SOFTIB_NODE", "SOFTIB_HOST_MEMLOCK")
VALUES = " ".join(f'"${name}"' for name in VARIABLES)
# It ends with its standard input, so the fabric goes even if we are killed.
HOLD = rf"printf '%s\0' {VALUES}; echo; read -r _; exit 0"
SECONDS_TO_END = 60


@dataclass(frozen=True)
class Finding:
    """A line of `softib run --report`."""

    time: float
    node: str | None
    process: str | None
    kind: str
    severity: Literal["error", "hazard", "failure"]
    message: str
    advice: str | None
    count: int
    repeat: bool
    sites: list[dict[str, Any]] = field(hash=False, repr=False)

    def __str__(self) -> str:
        lines = [f"{self.severity}: {self.message} ({self.kind})"]
        if self.process:
            lines.append(f"  in {self.process} on {self.node}")
        for site in self.sites:
            role = f"{site['role']} at" if site["depth"] == 0 else "  from"
            source = site["file"] and f"{site['file']}:{site['line']}"
            place = source or f"{site['module']}+{site['offset']:#x}"
            lines.append(f"  {role} {site['function'] or '?'} ({place})")
        if self.advice:
            lines.append(f"  fix: {self.advice}")
        return "\n".join(lines)


class HeldRun:
    def __init__(
        self, options: Sequence[str], env: Mapping[str, str] | None, log: Path
    ) -> None:
        self._report, self._stderr = log.with_suffix(".jsonl"), log.with_suffix(".err")
        command = [executable(), "run", f"--report={self._report}", *options]
        with self._stderr.open("wb") as stderr:
            self._child = subprocess.Popen(
                [*command, "--", "/bin/sh", "-c", HOLD],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=env,
                # Ctrl-C is for the tests, which then end the fabric in good order.
                start_new_session=True,
            )
        assert self._child.stdout is not None
        words = os.fsdecode(self._child.stdout.readline()).split("\0")
        if len(words) != len(VARIABLES) + 1:
            self._wait()
            raise self._error("cannot start the fabric")
        self.variables = dict(zip(VARIABLES, words))
        self.node = self.variables["SOFTIB_NODE"]

    def end(self) -> list[Finding]:
        # --strict gives 66 for findings, which the caller judges.
        if self._wait() not in (0, 66):
            raise self._error("the fabric failed")
        names = [it.name for it in fields(Finding)]
        lines = map(json.loads, self._report.read_bytes().splitlines())
        return [Finding(**{name: line[name] for name in names}) for line in lines]

    def _wait(self) -> int:
        try:
            # A line as well, since a forked child of the tests may hold the pipe open.
            self._child.communicate(b"\n", timeout=SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._child.kill()
        return self._child.wait()

    def _error(self, what: str) -> SoftibError:
        said = self._stderr.read_text("utf-8", "replace").strip()
        return SoftibError(f"{what}: {said or f'status {self._child.returncode}'}")
