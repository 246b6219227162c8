"""The zoo's small instances through ONNX Runtime with the plugin, and so after ONNX Runtime's own rewrites."""

import pytest
from plugin_sessions import session
from zoo_checks import cases_of, path_or_skip, worst_error

from bench.models import zoo

pytestmark = pytest.mark.full


@pytest.mark.parametrize("name", zoo.SMALL)
def test_the_engine_takes_all_of_a_model(runtime, name):
    entry = zoo.SMALL[name]
    path = path_or_skip(entry)
    ours = session(path, whole=True, precision="fp32")
    names = [output.name for output in ours.get_outputs()]
    cases = cases_of(entry, path, {"batch": 3}, entry.other_sizes)
    worst_error(entry, "fp32", [dict(zip(names, ours.run(None, feeds), strict=True)) for feeds, _ in cases], cases)
