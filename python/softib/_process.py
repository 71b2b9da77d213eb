"""A command that runs in the background."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ._command import SoftibError

# How much of each stream an error quotes.
QUOTED_CHARACTERS = 4000


class Process:
    """Made by `Fabric.start`. Its output goes to files, so it never waits for a reader."""

    def __init__(
        self,
        args: Sequence[str],
        *,
        launcher: Sequence[str],
        env: Mapping[str, str],
        cwd: str | os.PathLike[str] | None,
        log: Path,
        fabric_status: Callable[[], str],
    ) -> None:
        self.args = list(args)
        self._stdout, self._stderr = log.with_suffix(".out"), log.with_suffix(".err")
        self._fabric_status = fabric_status
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._child = subprocess.Popen(
                [*launcher, *args],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def stdout(self) -> str:
        """What it has written so far."""
        return self._stdout.read_text("utf-8", "replace")

    @property
    def stderr(self) -> str:
        """What it has written so far."""
        return self._stderr.read_text("utf-8", "replace")

    @property
    def returncode(self) -> int | None:
        """None while it runs, and negative after a signal."""
        if self._child.returncode is not None:
            return self._child.returncode
        # It is not reaped, so that its process group's number stays ours until `_end`.
        ending = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ending is None:
            return None
        has_exited = ending.si_code == os.CLD_EXITED
        return ending.si_status if has_exited else -ending.si_status

    def wait(
        self, *, timeout: float = 60, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Kills it after `timeout` seconds. With `check`, it must exit with 0."""
        start = time.monotonic()
        while (status := self.returncode) is None:
            waited = time.monotonic() - start
            if waited > timeout:
                raise self._give_up(f"did not end in {timeout:g} s")
            time.sleep(min(0.001 + waited / 10, 0.05))
        if check and status != 0:
            raise self._error(self._ending())
        return subprocess.CompletedProcess(self.args, status, self.stdout, self.stderr)

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signals it, and those of its descendants that stayed in its process group."""
        if self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def _end(self) -> None:
        self.kill()
        self._child.wait()

    def _ending(self) -> str:
        status = self.returncode or 0
        return f"got signal {-status}" if status < 0 else f"exited with {status}"

    def _give_up(self, what: str) -> SoftibError:
        error = self._error(what, self._fabric_status())
        self._end()
        return error

    def _error(self, what: str, status: str = "") -> SoftibError:
        parts = {"stdout": self.stdout, "stderr": self.stderr, "softib status": status}
        quoted = "".join(
            f"\n--- {name}\n{text[-QUOTED_CHARACTERS:].rstrip()}"
            for name, text in parts.items()
            if text
        )
        return SoftibError(f"`{shlex.join(self.args)}` {what}{quoted}")
