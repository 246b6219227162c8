"""Makes many models at once, and packs what a machine without a network needs to make them."""

import os
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

from bench.models.zoo.entry import UnavailableError
from bench.models.zoo.sources import KIT, Exported
from bench.models.zoo.table import MODELS, SMALL, SMALL_BY_DYNAMO


def make_one(name: str) -> None:
    try:
        MODELS[name].path()
    except UnavailableError as error:
        print(f"skipping {name}: {error}", file=sys.stderr)


def make(names: Sequence[str]) -> None:
    """Leaves out, with a note, those that cannot be had."""
    # Conversions take longest, and come last in the table.
    ordered = [name for name in reversed(MODELS) if name in names]
    with ProcessPoolExecutor(max(1, min(len(ordered), len(os.sched_getaffinity(0))))) as pool:
        list(pool.map(make_one, ordered))


def pack() -> None:
    entries = (MODELS | SMALL | SMALL_BY_DYNAMO).values()
    graphs = [entry.source.graph(entry) for entry in entries if isinstance(entry.source, Exported)]
    KIT.mkdir(parents=True, exist_ok=True)
    for stale in set(KIT.iterdir()) - set(graphs):
        stale.unlink()
    for graph in graphs:
        if graph.parent != KIT:
            shutil.copyfile(graph, KIT / graph.name)
