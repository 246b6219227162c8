"""ONNX's own node cases through ONNX Runtime with the plugin: all that pass on its CPU provider."""

import pytest
from node_cases import all_cases, assert_right, passes_on_ort, run_on_ort
from plugin_sessions import session_options

pytestmark = pytest.mark.full

LEAST_SHARE = 0.88  # in which the engine runs something; ONNX Runtime folds others away, or they have other types


@pytest.mark.parametrize("device", ["reference"], indirect=True)
def test_node_cases(provider, runtime):
    cases = [case for case in all_cases() if passes_on_ort(case)]
    faults, taken = [], 0
    for case in cases:
        before = runtime.stats().succeeded
        try:
            assert_right(case, run_on_ort(case, session_options(provider, precision="fp32")))
        except Exception as error:  # ONNX Runtime's have no base of their own
            faults.append(f"{case.name}: {error}")
        taken += runtime.stats().succeeded > before
    print(f"{provider}: {len(cases) - len(faults)} of {len(cases)} pass, and the engine had a part in {taken}")
    assert not faults, "\n".join(faults)
    assert len(cases) > len(all_cases()) / 2
    assert taken >= LEAST_SHARE * len(cases)
