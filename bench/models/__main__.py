"""Makes models in .cache/models, unless they are there and fresh."""

import argparse

from bench.models import catalog, minilm, zoo

GROUPS = {"full": catalog.FULL, "small": catalog.SMALL, "zoo": tuple(zoo.MODELS)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*GROUPS, *catalog.FULL, *catalog.SMALL, *zoo.MODELS])
    parser.add_argument("--pack", action="store_true", help="then write the offline kit's models to .carry")
    arguments = parser.parse_args()

    names = [name for chosen in arguments.names for name in GROUPS.get(chosen, [chosen])]
    catalog.make([name for name in names if name not in zoo.MODELS])
    if "minilm" in arguments.names:
        for file in minilm.KIT_PARTS:
            minilm.fetch(file)
    zoo.make(names)
    if arguments.pack:
        catalog.pack()
        minilm.pack()
        zoo.pack()


if __name__ == "__main__":
    main()
