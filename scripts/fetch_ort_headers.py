"""Copies ONNX Runtime's headers out of conda-forge's onnxruntime-cpp, since its wheels have none."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import rattler
from rattler.package_streaming import download_and_extract

# The headers are the same for every system.
PACKAGE, SYSTEM = "onnxruntime-cpp ==1.24.2 *_cpu", "linux-64"


async def fetch(folder: Path) -> None:
    found = await rattler.Gateway().query(["conda-forge"], [SYSTEM], [PACKAGE], recursive=False)
    record = next((record for records in found for record in records), None)
    if record is None:
        sys.exit(f"conda-forge has no {PACKAGE}")
    with tempfile.TemporaryDirectory() as scratch:
        await download_and_extract(rattler.Client(), record.url, Path(scratch), record.sha256)
        folder.mkdir(parents=True, exist_ok=True)
        headers = Path(scratch, "include/onnxruntime/core")
        # The one that CMake looks for comes last, so that a broken copy is made again.
        files = [*headers.glob("session/*.h"), *headers.glob("providers/dml/*.h")]
        for header in sorted(files, key=lambda file: file.name == "onnxruntime_ep_c_api.h"):
            shutil.copy(header, folder)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
