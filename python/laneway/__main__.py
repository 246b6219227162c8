"""The `laneway` command, which is a program inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    program = Path(__file__).parent / "bin" / "laneway"
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if sys.argv[1:2] == ["generate"]:
        from laneway import _generate_command

        sys.exit(_generate_command.main(sys.argv[2:]))
    os.execv(program, ["laneway", *sys.argv[1:]])


if __name__ == "__main__":
    main()
