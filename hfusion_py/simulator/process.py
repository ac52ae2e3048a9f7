"""Runs a user's C++ as a child process.

That keeps a crash from Python. It is no sandbox: the program can do all that its user can.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from hfusion_py.errors import HFusionError, Location, decode_text, warn_at
from hfusion_py.simulator import diagnostics
from hfusion_py.simulator.profile import Profile
from hfusion_py.simulator.timing import TIMINGS

_DEATHS = {
    "SIGSEGV": "touched memory that is not its own, or ran out of stack",
    "SIGBUS": "touched memory that is not its own",
    "SIGABRT": "aborted",
    "SIGFPE": "divided an integer by zero",
}


class Outcome(NamedTuple):
    status: int
    profile: Profile | None


class Executable(NamedTuple):
    path: Path
    core: Path
    target: str

    @property
    def exists(self) -> bool:
        """The cache may have dropped it since it was built."""
        return self.path.exists() and self.core.exists()

    def run(
        self,
        words: Sequence[str],
        *,
        strict: bool = False,
        profile: bool = False,
        auto_sync: bool = True,
    ) -> Outcome:
        """The program shares our standard streams. Warnings are issued, and a fault is raised."""
        settings = {}
        if strict:
            settings["NPU_MODEL_STRICT"] = "1"
        if not auto_sync:
            settings["NPU_MODEL_MANUAL_SYNC"] = "1"
        if profile:
            settings["NPU_MODEL_TIMING"] = " ".join(map(str, TIMINGS[self.target]))
        return self.outcome(*self.events(words, settings))

    def events(
        self, words: Sequence[str], settings: Mapping[str, str], output: IO[bytes] | None = None
    ) -> tuple[int, list[dict[str, Any]]]:
        """Runs it, and gives its status and what it reported."""
        with tempfile.NamedTemporaryFile(prefix="hfusion-") as report:
            libraries = filter(None, [str(self.core.parent), os.environ.get("LD_LIBRARY_PATH")])
            own = {"NPU_MODEL_REPORT": report.name, "LD_LIBRARY_PATH": ":".join(libraries)}
            if sys.stdout:
                sys.stdout.flush()
            try:
                status = subprocess.run(
                    [self.path, *words],
                    env={**os.environ, **own, **settings},
                    stdout=output,
                    stderr=output,
                ).returncode
            except OSError as error:
                raise HFusionError(f"cannot run the program: {error}") from None
            return status, [
                json.loads(decode_text(line)) for line in report if line.endswith(b"\n")
            ]

    def outcome(
        self, status: int, events: Sequence[dict[str, Any]], who: str = "the program"
    ) -> Outcome:
        for event in events:
            if "warning" in event:
                warn_at(*self._located(*event["warning"]))
        last = events[-1] if events else {}
        if "fault" in last:
            location, message = self._located(*last["fault"])
            raise HFusionError(message, location)
        if status == -signal.SIGINT:
            raise KeyboardInterrupt
        if status < 0:
            core, frames = last.get("signal", (-1, ()))
            name = {one.value: one.name for one in signal.Signals}.get(-status, f"signal {-status}")
            who = who if core < 0 else f"the kernel, on core {core},"
            message = f"{who} {_DEATHS.get(name, 'was killed')} ({name})"
            raise HFusionError(message, diagnostics.innermost(self.path, frames))
        return Outcome(
            status, Profile.read(last["profile"], self.target) if "profile" in last else None
        )

    def _located(
        self, file: str, line: int, message: str, frames: Sequence[int]
    ) -> tuple[Location | None, str]:
        if file:
            return diagnostics.locate(file, line), message
        return diagnostics.innermost(self.path, frames), message
