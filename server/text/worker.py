"""One of the server's tokenizers. Each line on its socket calls a function, and gets a line in answer."""

import json
import os
import signal
import socket
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from laneway import _text
else:
    import _text


def answer(message: dict[str, Any], models: dict[int, _text.TextModel]) -> Any:
    for number in message.get("forget", ()):
        models.pop(number, None)
    if message["function"] == "open":
        files = _text.read_folder(Path(message["arguments"]["folder"]))
        return asdict(_text.TextModel(files).settings) | {"files": json.dumps(files)}
    if message["function"] == "load":
        models[message["model"]] = _text.TextModel(json.loads(message["files"]))
        return None
    return getattr(models[message["model"]], message["function"])(**message["arguments"])


def main() -> None:
    # It must not keep the server's connections open, and it serves on while the server drains.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    server = socket.socket(fileno=sys.stdin.fileno())
    models: dict[int, _text.TextModel] = {}
    for line in server.makefile("rb"):
        try:
            reply = {"result": answer(json.loads(line), models)}
        except ImportError as error:
            reply = {"error": f"{sys.executable} lacks {error.name}: pip install 'laneway[text]'"}
        except Exception as error:  # tokenizers raises Exception itself
            reply = {"error": str(error)}
        server.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
