"""A progress bar for jobs that take a while."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.7
_REFRESH_SECONDS = 0.1


@contextmanager
def progress_bar(progress: Callable[[], tuple[int, int]]) -> Iterator[None]:
    """Only on a terminal. The job keeps the main thread, where Ctrl-C arrives."""
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    painter = threading.Thread(target=_paint, args=(progress, done), daemon=True)
    painter.start()
    try:
        yield
    finally:
        done.set()
        painter.join()


def _paint(progress: Callable[[], tuple[int, int]], done: threading.Event) -> None:
    began = time.monotonic()
    if done.wait(_QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress

    bar = Progress(
        BarColumn(),
        DownloadColumn(),
        "{task.description}",
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task("", total=None)
    with bar:
        while not done.wait(_REFRESH_SECONDS):
            read, expected = progress()
            text = f"read, {time.monotonic() - began:.0f} s (Ctrl-C cancels)"
            bar.update(task, completed=read, total=expected or None, description=text, refresh=True)
