"""Progress on stderr: a bar on a terminal, and periodic log lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from wfcli.formatting import escape_control_characters

PROGRESS_LINE_COUNT = 20
MAX_LINE_INTERVAL_SECONDS = 300


@contextmanager
def show_progress(title: str, start: float = 0.0) -> Iterator[Callable[[float, str], None]]:
    """Yield a callback that takes the completed fraction and a status text. `start` is the initial one."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escape(title), total=1, completed=start)  # type: ignore[arg-type]

            def update_bar(fraction: float, status: str) -> None:
                description = escape(escape_control_characters(status or title))
                bar.update(task, completed=fraction, description=description)

            yield update_bar
        return
    start_time = time.monotonic()
    last_line_time = start_time
    last_step = int(start * PROGRESS_LINE_COUNT)

    def print_line(fraction: float, status: str) -> None:
        nonlocal last_step, last_line_time
        now = time.monotonic()
        step = int(fraction * PROGRESS_LINE_COUNT)
        if fraction > start and (step > last_step or now - last_line_time > MAX_LINE_INTERVAL_SECONDS):
            last_step = step
            last_line_time = now
            remaining = timedelta(seconds=round((now - start_time) * (1 - fraction) / (fraction - start)))
            line = f"wf: {title}: {fraction:.0%}, {remaining} left, {status}"
            print(escape_control_characters(line), file=sys.stderr, flush=True)

    yield print_line
