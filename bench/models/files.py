"""Where the models live, and how a file there is kept fresh."""

import fcntl
import hashlib
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / ".cache" / "models"
OFFLINE_KIT = ROOT / ".carry"


def digest_of(*modules: str) -> str:
    """A hash of the named source files of this package."""
    sources = ((Path(__file__).parent / f"{module}.py").read_bytes() for module in modules)
    return hashlib.sha256(b"".join(sources)).hexdigest()


def is_fresh(stamp: Path, digest: str) -> bool:
    return stamp.is_file() and stamp.read_text() == digest


def refresh(stamp: Path, digest: str, make: Callable[[], None]) -> None:
    """Calls `make` unless it has already succeeded for `digest`. Other processes that want the same files wait."""
    stamp.parent.mkdir(parents=True, exist_ok=True)
    with stamp.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_fresh(stamp, digest):
            lock.truncate(0)
            make()
            lock.write(digest)
