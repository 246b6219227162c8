"""`laneway quantize`, which is in Python because writing ONNX is."""

import argparse
import sys
from collections.abc import Sequence

import laneway


def share(text: str) -> float:
    text = text.strip()
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "laneway quantize", description="Write a model in the fastest mix of precisions that stays inside a tolerance"
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="An ONNX file in float32")
    add("--samples", metavar="DIR", required=True, help="With one .npz file of inputs for each request")
    add("--output", metavar="FILE", required=True)
    add(
        "--tolerance",
        metavar="E",
        type=share,
        default=0.01,
        help="The most relative L2 error of an output (default 0.01)",
    )
    add("--agreement", metavar="SHARE", type=share, default=0.99, help="Of a discrete output's elements (default 0.99)")
    add("--device", metavar="D", help="auto (default), cuda, cuda:N, cpu or reference")
    return parser


def main(arguments: Sequence[str]) -> int:
    try:
        report = laneway.quantize(**vars(_parser().parse_args(arguments)))
    except laneway.Error as error:
        print(f"laneway: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(report)
    return 0 if report.output else 1
