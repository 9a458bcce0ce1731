"""Progress on standard error: one live line on a terminal, and a plain line now and then in a log."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

from hpq_edge.job import Progress

BAR_WIDTH = 24


@contextlib.contextmanager
def live_line(log_seconds: float) -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a line of text. Work that ends within a moment shows nothing."""
    shown = time.monotonic()
    with contextlib.ExitStack() as stack:
        terminal = sys.stderr.isatty()
        if terminal:
            from rich.console import Console  # slow to import, and a service never needs it
            from rich.live import Live
            from rich.text import Text

            # Results that go to the same terminal must scroll above the line; piped ones must stay piped.
            options = {"auto_refresh": False, "transient": True, "redirect_stdout": sys.stdout.isatty()}
            console = Console(stderr=True, soft_wrap=True)
            live = stack.enter_context(Live(console=console, **options))  # type: ignore[arg-type]

        def show(text: str) -> None:
            nonlocal shown
            if time.monotonic() - shown >= (0.2 if terminal else log_seconds):
                shown = time.monotonic()
                if terminal:
                    live.update(Text(text[: console.width - 1]), refresh=True)
                else:
                    print(text, file=sys.stderr, flush=True)

        yield show


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """Gives a function that shows a stage's name and how much of it is done."""
    with live_line(log_seconds=3) as show:

        def progress(stage: str, done: float) -> None:
            filled = math.floor(done * BAR_WIDTH)
            show(f"[{'#' * filled}{'.' * (BAR_WIDTH - filled)}] {done:4.0%} {stage}")

        yield progress
