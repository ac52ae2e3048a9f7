"""One line on standard error that says what a long job is doing, if that is a terminal."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_PATIENCE, _TICK = 1.0, 0.2
_ERASE_LINE = "\r\x1b[K"


class Progress:
    def __init__(self) -> None:
        self.is_live = bool(sys.stderr and sys.stderr.isatty() and os.getenv("TERM") != "dumb")
        self._started, self._doing = time.monotonic(), ""
        self._lock = threading.Lock()
        self._is_shown = False

    def say(self, doing: str) -> None:
        self._doing = doing

    @contextmanager
    def shown(self, doing: str) -> Iterator[None]:
        """Once the job has taken a while, says what it is doing, and for how long."""
        if not self.is_live:
            yield
            return
        finished, self._doing = threading.Event(), doing

        def tick() -> None:
            while not finished.wait(_TICK):
                if (elapsed := time.monotonic() - self._started) >= _PATIENCE:
                    with self._lock:
                        self._show(f"{self._doing}... {elapsed:.0f} s")

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        finally:
            finished.set()
            ticker.join()
            self._show("")

    def write(self, text: str) -> None:
        """Writes to standard error, in place of the line."""
        with self._lock:
            self._show("")
            _write(text)

    def _show(self, status: str) -> None:
        if status or self._is_shown:
            _write(_ERASE_LINE + status)
        self._is_shown = bool(status)


def _write(text: str) -> None:
    if sys.stderr:
        with suppress(OSError):  # There is nowhere left to say so.
            print(text, end="", file=sys.stderr, flush=True)
