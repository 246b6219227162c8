"""Makes models in .cache/models, unless they are there and fresh."""

import argparse

from bench.models import catalog, minilm

GROUPS = {"full": catalog.FULL, "small": catalog.SMALL}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*GROUPS, *catalog.FULL, *catalog.SMALL, "minilm"])
    parser.add_argument("--pack", action="store_true", help="then write the offline kit's models to .carry")
    arguments = parser.parse_args()

    names = [name for chosen in arguments.names for name in GROUPS.get(chosen, [chosen])]
    catalog.make([name for name in names if name != "minilm"])
    if "minilm" in names:
        for file in minilm.KIT_PARTS:
            minilm.fetch(file)
    if arguments.pack:
        catalog.pack()
        minilm.pack()


if __name__ == "__main__":
    main()
