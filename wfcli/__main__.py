"""The entry point of `wf` and `python -m wfcli`."""

import gc
import signal


def start() -> None:
    # Importing torch allocates a million long-lived objects. Garbage collection passes over them, during
    # the import and again at exit, would take a tenth of a short run.
    gc.set_threshold(500_000)
    # No cleanup is needed during the imports, so SIGINT terminates the process without a traceback.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from wfcli.cli.main import main

    signal.signal(signal.SIGINT, handler)
    main()


if __name__ == "__main__":
    start()
