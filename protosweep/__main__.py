"""The command's start."""

import gc
import os
import signal


def main() -> None:
    """While modules load there is nothing to tidy up, so Ctrl-C ends the command at once, with no traceback."""
    usual = signal.signal(signal.SIGINT, lambda _number, _frame: os._exit(130))
    gc.disable()  # importing makes many objects, and no garbage
    from protosweep import cli

    gc.enable()
    signal.signal(signal.SIGINT, usual)
    cli.main()


if __name__ == "__main__":
    main()
