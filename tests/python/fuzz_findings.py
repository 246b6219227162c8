"""Graphs that show what the fuzzer has found, each with the error that loading it must give."""

FINDINGS = {
    "an empty input whose other sizes overflow": (
        "(float[4611686018427387904, 0, 7] x) => (float y) { y = Exp(x) }",
        'input "x" is .* too many elements',
    ),
    "an empty result whose other sizes overflow": (
        """(float[4, 0, 1] x) => (float y) <int64[3] shape = {1, 1, 4611686018427387904}> { y = Expand(x, shape) }""",
        "Expand node .* too many elements",
    ),
}
