"""Runs the fuzzers of a build folder. An input that fails is left in FOLDER/fuzz, and the command then fails."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS / "python"), str(TESTS.parent)]

import seeds  # noqa: E402

# A brief run is counted, not timed, so that a slow machine tries no fewer inputs.
BRIEF_RUNS = {"onnx": 700}
USUAL_BRIEF_RUNS = 10_000
# Recording where each block was allocated takes a third of the time. Running a fuzzer on one input shows it.
SANITIZER_OPTIONS = {"ASAN_OPTIONS": "malloc_context_size=0", "UBSAN_OPTIONS": "print_stacktrace=1"}


def fuzz(folder, name, seconds):
    work = folder / "fuzz" / name
    shutil.rmtree(work / "seeds", ignore_errors=True)
    (work / "seeds").mkdir(parents=True)
    for i, seed in enumerate(getattr(seeds, f"{name}_seeds")(brief=not seconds)):
        (work / "seeds" / str(i)).write_bytes(seed)
    if seconds:
        (work / "corpus").mkdir(exist_ok=True)
        extent = [f"-max_total_time={seconds}", "-entropic_scale_per_exec_time=1", work / "corpus"]
    else:
        extent = [f"-runs={BRIEF_RUNS.get(name, USUAL_BRIEF_RUNS)}", "-seed=1", "-verbosity=0"]
    limits = ["-timeout=60", "-rss_limit_mb=2048", f"-max_len={2 * seeds.LARGEST_SEED}"]
    reports = ["-print_funcs=0", f"-artifact_prefix={work}/"]
    command = [folder / f"laneway_fuzz_{name}", *limits, *reports, *extent, work / "seeds"]
    return subprocess.run(command, env=SANITIZER_OPTIONS | dict(os.environ)).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the fuzzers to run; all by default")
    parser.add_argument("--seconds", type=int, help="for each, going on from earlier runs; otherwise a brief run")
    arguments = parser.parse_args()
    names = arguments.names or [name.removesuffix("_seeds") for name in vars(seeds) if name.endswith("_seeds")]
    if missing := [name for name in names if not (arguments.folder / f"laneway_fuzz_{name}").exists()]:
        sys.exit(
            f"{arguments.folder} lacks laneway_fuzz_{missing[0]}; it needs LANEWAY_SANITIZER=address and libFuzzer"
        )
    if failed := [name for name in names if fuzz(arguments.folder.resolve(), name, arguments.seconds) != 0]:
        sys.exit(f"these fuzzers found a fault: {', '.join(failed)}")


if __name__ == "__main__":
    main()
