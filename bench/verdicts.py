"""Figures that are judged against their targets."""

import traceback
from collections.abc import Iterator, Mapping

# What was measured, and whether it meets its target.
Verdicts = Iterator[tuple[str, bool]]


def announce(parts: Mapping[str, Verdicts]) -> int:
    """Prints each verdict as it comes, and gives the exit status. A part that fails does not stop the next."""
    missed = 0
    for name, verdicts in parts.items():
        try:
            for figures, is_met in verdicts:
                print("met   " if is_met else "MISSED", figures, flush=True)
                missed += not is_met
        except Exception:
            print(f"FAILED {name}: {traceback.format_exc()}", flush=True)
            missed += 1
    return 1 if missed else 0
