"""Says on standard error what long work is doing. Short work says nothing, and loads nothing for it."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from models.errors import printable
from podstow.cli.output.streams import note

Item = TypeVar("Item")

SPINNER_DELAY_SECONDS = 0.5
LOG_DELAY_SECONDS = 2.0
REFRESH_SECONDS = 0.1


class Progress:
    """A spinner on a terminal, and elsewhere one line for each stage."""

    def __init__(self, stage: str, *, beside_output: bool = False) -> None:
        self._stage = stage
        self._count = 0
        self._share: float | None = None
        self._started = time.monotonic()
        self._over = threading.Event()
        spins = sys.stderr.isatty() and not (beside_output and sys.stdout.isatty())
        self._thread = threading.Thread(target=self._spin if spins else self._log, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def stage(self, text: str) -> None:
        self._stage = text

    def reach(self, share: float) -> None:
        """Show a bar, filled to this share."""
        self._share = share

    def counted(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            self._count += 1
            yield item

    def _spin(self) -> None:
        if self._over.wait(SPINNER_DELAY_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.spinner import Spinner
        from rich.table import Table
        from rich.text import Text

        spinner = Spinner("dots", style="cyan")
        console = Console(stderr=True)
        with Live(
            spinner, console=console, transient=True, auto_refresh=False, redirect_stdout=False
        ) as live:
            while not self._over.wait(REFRESH_SECONDS):
                so_far = f": {self._count:,}" if self._count else ""
                elapsed = f"  {time.monotonic() - self._started:.0f}s"
                spinner.update(text=Text.assemble(printable(self._stage), so_far, (elapsed, "dim")))
                if self._share is not None:
                    line = Table.grid(padding=(0, 2))
                    line.add_row(spinner, ProgressBar(1, self._share, width=30), f"{self._share:.0%}")
                    live.update(line)
                live.refresh()

    def _log(self) -> None:
        said = None
        while not self._over.wait(LOG_DELAY_SECONDS):
            tenths = int(10 * (self._share or 0))
            if said != (line := f"{self._stage}..." + (f" {tenths}0%" if tenths else "")):
                note(said := line)
