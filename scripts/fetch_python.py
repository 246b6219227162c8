"""Installs a version of Python from conda-forge into a folder, for its headers: fetch_python.py VERSION FOLDER."""

import asyncio
import sys
from pathlib import Path

import rattler


async def fetch(version: str, folder: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], [f"python {version}.*"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=folder.resolve(), show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1], Path(sys.argv[2])))
