"""SIGINT and SIGTERM unwind the stack, so that temporary files are removed."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

INTERRUPTED_STATUS = 128 + signal.SIGINT
_SIGNALS_BY_EXCEPTION = {KeyboardInterrupt: signal.SIGINT, SystemExit: signal.SIGTERM}


@contextmanager
def unwind_on_signals() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_hook = sys.unraisablehook

    def resend_suppressed_signal(unraisable: Any) -> None:
        # Python suppresses exceptions inside a finaliser, and numba's compiler runs thousands of those.
        if signal_number := _SIGNALS_BY_EXCEPTION.get(unraisable.exc_type):
            threading.Timer(0.05, signal.raise_signal, [signal_number]).start()
        else:
            previous_hook(unraisable)

    previous_handler = signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    sys.unraisablehook = resend_suppressed_signal
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook
        signal.signal(signal.SIGTERM, previous_handler)


def exit_process(status: int) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if status == INTERRUPTED_STATUS:
        # A shell aborts its loop or script only if SIGINT terminated the process. Python re-raises
        # the signal for an uncaught KeyboardInterrupt, after joining its threads.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    sys.exit(status)
