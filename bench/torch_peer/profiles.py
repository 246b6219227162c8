"""Where Laneway's time goes in a row, from `laneway bench --profile`."""

import json
from pathlib import Path

from bench import subjects, survey
from bench.command import Laneway
from bench.torch_peer.rows import Row

STEPS = 12


def write_profile(laneway: Laneway, row: Row, folder: Path) -> None:
    """Its costliest steps go to NAME.txt, and all to NAME.json. Its data comes from the host, unlike the row's."""
    with subjects.arguments(row.model, "fp16", row.batch) as model:
        run = laneway.bench(*model, "--threads", 1, "--seconds", 0.1, "--warm-up", 1, "--profile")
    folder.mkdir(parents=True, exist_ok=True)
    stem = row.name.replace("@", "-")
    (folder / f"{stem}.json").write_text(json.dumps(run))
    (folder / f"{stem}.txt").write_text("\n".join([*survey.lines_of(run, STEPS), ""]))
