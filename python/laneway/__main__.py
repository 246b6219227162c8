"""The `laneway` command, which is a program inside the package."""

import importlib
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from laneway import _hub
from laneway._errors import Error
from laneway._runtime import _importable_ort

_IN_PYTHON = ("generate", "quantize")
_SERVING = ("serve", "prepare")


def _fetched(command: str, word: str) -> str:
    name, _, named = word.partition("=")
    if command in _SERVING and _hub.is_address(word):
        return f"{_hub.name_of(word)}={_hub.path_to_serve(word)}"
    if command in _SERVING and _hub.is_address(named):
        return f"{name}={_hub.path_to_serve(named)}"
    return str(_hub.file_of(word))


def main() -> NoReturn:
    program = Path(__file__).parent / "bin" / "laneway"
    command, words = "".join(sys.argv[1:2]), sys.argv[1:]
    try:
        if command not in ("exec", *_IN_PYTHON):
            words = [_fetched(command, word) for word in words]
    except Error as error:
        sys.exit(f"laneway: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if command in _IN_PYTHON:
        sys.exit(importlib.import_module(f"laneway._{command}_command").main(words[1:]))
    # The program would look for these in whichever environment is active, which need not be this one.
    if command != "exec" and (library := _importable_ort()):
        os.environ["LANEWAY_ORT_LIBRARY"] = str(library)
    if command in _SERVING:
        os.environ.setdefault("LANEWAY_PYTHON", sys.executable)
    os.execv(program, ["laneway", *words])


if __name__ == "__main__":
    main()
