"""Rewrites the generated parts of docs/operators.md, from the table of operators and the results of the node cases."""

import re
import sys
import textwrap
from collections import defaultdict

import onnx
import onnxruntime
from binding import ROOT
from node_cases import is_plain, judge_all

PAGE = ROOT / "docs/operators.md"
_ROW = re.compile(r'\{"(\w+)",\s+lower[^"{}]*?(, kMicrosoft)?\}')
_STRUCTURE = ["If", "Loop", "Scan"]


def _families():
    """For each file, its standard operators and those of com.microsoft."""
    families = {}
    for path in sorted((ROOT / "src/onnx/operators").glob("*.cpp")):
        if rows := _ROW.findall(path.read_text()):
            families[path.stem] = [sorted(name for name, mark in rows if bool(mark) == own) for own in (False, True)]
    return families


def _table(*rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def _supported(outcomes):
    families = _families()
    listed = {name for standard, _ in families.values() for name in standard} | set(_STRUCTURE)
    ran = {node.op_type for o in outcomes if o.in_engine for node in o.case.model.graph.node[-1:]}
    assert ran <= listed, f"no row of the table was found for {ran - listed}"
    rows = [(family.replace("_", " "), *map(", ".join, names)) for family, names in families.items()]
    structure = ("structure", ", ".join([*_STRUCTURE, "calls to the model's own functions"]), "")
    return _table(("family", "ONNX", "`com.microsoft`"), *rows, structure)


def _by_operator(outcomes):
    """A case that spells out an operator's function body counts for that operator."""
    cases = {outcome.case.name: outcome.case for outcome in outcomes}
    groups = defaultdict(list)
    for outcome in outcomes:
        node = cases.get(outcome.case.name.partition("_expanded")[0], outcome.case).model.graph.node[-1]
        groups[f"{node.domain}.{node.op_type}".removeprefix(".")].append(outcome)
    return dict(sorted(groups.items(), key=lambda group: group[0].casefold()))


def _results(outcomes):
    def counts(title, group):
        passed = (sum(getattr(o, way) for o in group) for way in ["in_engine", "with_fallback", "on_ort"])
        return title, f"{len(group):,}", *(f"{count:,}" for count in passed)

    def listing(lead, names):
        return textwrap.fill(f"{lead} {', '.join(names)}.", 120)

    plain = [outcome for outcome in outcomes if is_plain(outcome.case)]
    groups = _by_operator(outcomes)
    lacking = {name: group for name, group in groups.items() if not any(o.in_engine for o in group)}
    partial = {name: group for name, group in groups.items() if name not in lacking}
    columns = ("cases", "the engine alone", "with fallback", "ONNX Runtime alone")
    share = sum(outcome.in_engine for outcome in plain) / len(plain)
    parts = [
        f"With ONNX {onnx.__version__} and ONNX Runtime {onnxruntime.__version__}, the engine alone passes {share:.1%} "
        "of the cases of plain tensors.",
        _table(("inputs and outputs", *columns), counts("plain tensors", plain), counts("any", outcomes)),
        "It passes every case of its operators, but for these:",
        _table(
            ("operator", *columns),
            *(counts(name, group) for name, group in partial.items() if not all(o.in_engine for o in group)),
        ),
        listing(
            "These pass cases only with fallback:", [n for n, g in lacking.items() if any(o.with_fallback for o in g)]
        ),
        listing(
            "These pass none, here or on ONNX Runtime:",
            [n for n, g in lacking.items() if not any(o.with_fallback for o in g)],
        ),
    ]
    return "\n\n".join(parts)


def updated(page, outcomes):
    for name, text in [("supported", _supported(outcomes)), ("results", _results(outcomes))]:
        begin, end = f"<!-- generated: {name} -->\n", "\n<!-- end -->"
        start = page.index(begin) + len(begin)
        page = page[:start] + text + page[page.index(end, start) :]
    return page


if __name__ == "__main__":
    found = judge_all()
    if faults := [outcome.fault for outcome in found if outcome.fault]:
        sys.exit("\n".join(faults))
    PAGE.write_text(updated(PAGE.read_text(), found))
