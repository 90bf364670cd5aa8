"""The `seafan` command, which `python -m seafan` runs too."""

import signal
import sys

from ._native import command


def main() -> int:
    """Runs the command on this process's arguments, and gives its exit status."""
    # The command answers Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return command(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
