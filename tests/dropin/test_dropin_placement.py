"""Where a session's model runs, what sessions share, and what the user is told."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnxruntime as real
import pytest
from sample_models import CPU, CUDA, REFUSED_SCORER, SCORER, assert_same, expected, feed, parse, wide

import laneway.onnxruntime as ort
from laneway.onnxruntime.capi import onnxruntime_pybind11_state as errors

MIB = 1 << 20
STRINGS = parse("g (string[n] words) => (string[n] same) { same = Identity(words) }")

pytestmark = pytest.mark.filterwarnings("error:laneway")


def with_cuda(model, **options):
    return ort.InferenceSession(model, providers=[(CUDA, options), CPU])


def stats(session):
    return session.laneway_model.runtime.stats()


def run_python(code, **variables):
    """In a new process without a GPU, with the sample models imported."""
    command = [sys.executable, "-c", "from sample_models import *\n" + textwrap.dedent(code)]
    inherited = {name: value for name, value in os.environ.items() if name != "LANEWAY_ORT_LIBRARY"}
    environment = inherited | {"CUDA_VISIBLE_DEVICES": ""} | variables
    result = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return result


def test_sessions_share_one_copy_of_the_weights(engine, no_other_sessions):
    first = with_cuda(wide(1))
    alone = stats(first)["weight_bytes"]
    others = [with_cuda(wide(1)) for _ in range(3)]
    assert 4 * MIB <= alone == stats(others[-1])["weight_bytes"]
    assert stats(with_cuda(wide(2)))["weight_bytes"] >= alone + 4 * MIB


def test_the_live_sessions_limits_add_up(engine, no_other_sessions):
    first = with_cuda(wide(1), gpu_mem_limit=200 * MIB)
    second = with_cuda(wide(2), gpu_mem_limit=str(100 * MIB))
    assert stats(first)["memory_budget"] == 300 * MIB
    unlimited = with_cuda(SCORER)
    assert stats(first)["memory_budget"] == 0
    del unlimited, first
    assert stats(second)["memory_budget"] == 100 * MIB
    assert second.run(None, {"x": np.ones((1, 1024), np.float32)})[0][0, 0] == 2048


def test_a_model_over_its_limit_is_refused_and_leaves_no_limit_behind(engine, no_other_sessions):
    with pytest.raises(errors.Fail, match="budget"):
        with_cuda(wide(1), gpu_mem_limit=MIB)
    session = with_cuda(wide(1), gpu_mem_limit=200 * MIB)
    assert stats(session)["memory_budget"] == 200 * MIB


def test_the_environment_overrides_the_limits():
    code = """
        import laneway.onnxruntime as ort
        session = ort.InferenceSession(SCORER, providers=[(CUDA, {"gpu_mem_limit": 1})])
        print(session.laneway_model.runtime.stats()["memory_budget"])"""
    assert run_python(code, LANEWAY_DEVICE="reference", LANEWAY_MEMORY_BUDGET="1GiB").stdout == f"{1 << 30}\n"


@pytest.mark.gpu
def test_use_tf32_decides_how_products_round():
    x = {"x": np.zeros((64, 1024), np.float32)}
    x["x"][:, 0] = 1 + 2**-20
    assert with_cuda(wide(1), use_tf32=0).run(None, x)[0][0, 0] == np.float32(1 + 2**-20)
    assert with_cuda(wide(1)).get_provider_options()[CUDA]["use_tf32"] == "1"


def test_use_tf32_asks_for_another_precision(engine, no_other_sessions):
    sessions = [with_cuda(SCORER, use_tf32=value) for value in (1, "0", False)]
    assert stats(sessions[0])["models"] == 2


@pytest.mark.gpu
def test_device_id_names_the_gpu():
    assert (ort.get_device(), ort.get_available_providers()) == ("GPU", [CUDA, CPU])
    session = with_cuda(SCORER, device_id=0)
    assert (session.laneway_model.device, session.get_providers()) == ("cuda:0", [CUDA, CPU])
    session.set_providers([CPU])
    assert (session.laneway_model.device, session.get_providers()) == ("cpu", [CPU])


def test_a_missing_gpu_is_never_silent(monkeypatch):
    with pytest.warns(RuntimeWarning, match=f"runs on ONNX Runtime's {CPU}, since the device cuda:99 is not") as seen:
        session = with_cuda(SCORER, device_id=99)
    assert [warning.filename for warning in seen] == [__file__]
    assert session.get_providers() == [CPU]
    assert_same(session.run(None, feed()), expected(feed()))

    with pytest.raises(errors.Fail):
        ort.InferenceSession(SCORER, providers=[(CUDA, {"device_id": 99})], enable_fallback=0)
    monkeypatch.setenv("LANEWAY_DEVICE", "cuda:99")
    with pytest.raises(errors.Fail):
        ort.InferenceSession(SCORER)


def test_a_provider_that_ort_lacks_is_never_silent():
    with pytest.warns(RuntimeWarning, match="ort:CANN is not available"):
        assert ort.InferenceSession(SCORER, providers=["CANNExecutionProvider", CPU]).get_providers() == [CPU]


def test_only_the_refused_operators_go_to_the_cpu(monkeypatch, capfd):
    monkeypatch.setenv("LANEWAY_DEVICE", "reference")
    session = with_cuda(REFUSED_SCORER)
    assert "fall back to ONNX Runtime on the CPU: SequenceConstruct" in capfd.readouterr().err
    assert_same(session.run(None, feed()), expected(feed()))
    assert session.laneway_model.device == "reference"


def test_without_regions_a_refused_model_runs_on_ort_with_one_warning(engine, monkeypatch):
    monkeypatch.setenv("LANEWAY_FALLBACK", "off")
    with pytest.warns(RuntimeWarning, match="SequenceConstruct") as seen:
        session = with_cuda(REFUSED_SCORER)
    assert len(seen) == 1
    assert_same(session.run(None, feed()), expected(feed()))
    assert (session.laneway_model.device, session.get_providers()) in [("cpu", [CPU]), ("ort:CUDA", [CUDA, CPU])]


def test_the_fallback_can_be_forbidden(monkeypatch):
    monkeypatch.setenv("LANEWAY_DEVICE", "reference")
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(errors.NotImplemented, match="SequenceConstruct"):
        ort.InferenceSession(REFUSED_SCORER, options)


@pytest.mark.filterwarnings("ignore:laneway.*CUDAExecutionProvider")
@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (STRINGS, {"words": np.array(["a", "b"])}),
        (STRINGS, {"words": np.array(["a", float("nan"), 3], object)}),
        (
            parse("""g (float[n, 2] scores) => (seq(map(int64, float)) labelled) {
                labelled = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 9]>(scores) }"""),
            {"scores": np.float32([[1, 2]])},
        ),
        (
            parse("""g (optional(float[1]) x, seq(float[1]) more) => (seq(float[1]) all) {
                value = OptionalGetElement(x)
                all = SequenceInsert(more, value) }"""),
            {"x": np.float32([1]), "more": [np.float32([2])]},
        ),
    ],
    ids=["strings", "objects", "maps", "sequences"],
)
def test_strings_and_containers_are_as_in_ort(any_device, model, inputs):
    ours, theirs = ort.InferenceSession(model), real.InferenceSession(model)
    assert ours.laneway_model is not None
    for ports in ["get_inputs", "get_outputs"]:
        assert list(map(str, getattr(ours, ports)())) == list(map(str, getattr(theirs, ports)()))
    assert list(ours.run(None, inputs)[0]) == list(theirs.run(None, inputs)[0])
    with pytest.raises(ValueError, match="missing"):
        ours.run(None, {})


def test_an_output_without_a_type_stays_on_the_device(any_device):
    session = ort.InferenceSession(parse("g (float[1] x) => (y) { y = Neg(x) }"))
    assert session.laneway_model.device == any_device
    assert session.run(None, {"x": np.float32([2])})[0] == -2


def test_an_added_initializer_moves_the_model_to_ort_s_own_module(engine):
    options = ort.SessionOptions()
    options.add_initializer("table", ort.OrtValue.ortvalue_from_numpy(np.zeros((2, 2), np.float32)))
    with pytest.warns(RuntimeWarning, match="runs on ONNX Runtime's.*add_initializer"):
        session = ort.InferenceSession(SCORER, options)
    assert session.laneway_model is None
    assert_same(session.run(["y"], feed()), expected(feed())[1:])


def test_a_model_that_only_ort_reads_still_gets_the_engine(engine, tmp_path, no_other_sessions):
    options = real.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "scorer.ort")
    options.graph_optimization_level = real.GraphOptimizationLevel.ORT_ENABLE_BASIC
    real.InferenceSession(SCORER, options, [CPU])
    native = with_cuda(SCORER, gpu_mem_limit=100 * MIB)
    with pytest.warns(RuntimeWarning, match="runs on ONNX Runtime's (Laneway|CUDA)ExecutionProvider"):
        session = with_cuda(tmp_path / "scorer.ort", gpu_mem_limit=200 * MIB)
    before = stats(native)["succeeded"]
    assert_same(session.run(None, feed()), expected(feed()))
    if CUDA not in real.get_available_providers():
        assert (stats(native)["succeeded"], stats(native)["memory_budget"]) == (before + 1, 300 * MIB)


def test_a_limit_may_be_a_float(engine, no_other_sessions):
    assert stats(with_cuda(SCORER, gpu_mem_limit=0.3 * 1024 * MIB))["memory_budget"] == int(0.3 * 1024 * MIB)


def test_tuning_options_are_accepted(any_device):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    cuda = {"arena_extend_strategy": "kSameAsRequested", "cudnn_conv_algo_search": "HEURISTIC", "enable_cuda_graph": 1}
    shrink = ort.RunOptions()
    shrink.add_run_config_entry("memory.enable_memory_arena_shrinkage", "gpu:0")
    session = ort.InferenceSession(SCORER, options, [CUDA], [cuda])
    assert_same(session.run(None, feed(), shrink), expected(feed()))


SHRINKAGE = '"memory.enable_memory_arena_shrinkage"'


@pytest.mark.parametrize(
    ("where", "key", "advice"),
    [
        ("run", "kOrtRunOptionsConfigEnableMemoryArenaShrinkage", SHRINKAGE + r"\?"),
        ("session", "memory.enable_memory_arena_shrinkage", SHRINKAGE + ", in RunOptions"),
        ("session", "kOrtSessionOptionsConfigUseEnvAllocators", '"session.use_env_allocators"'),
        ("cuda", "gpu_memory_limit", '"gpu_mem_limit"'),
        ("run", "colour", '"colour"$'),
    ],
)
def test_an_unknown_key_warns_once_and_names_the_right_one(where, key, advice, monkeypatch):
    monkeypatch.setenv("LANEWAY_DEVICE", "reference")
    give = {
        "run": lambda: ort.RunOptions().add_run_config_entry(key, "1"),
        "session": lambda: ort.SessionOptions().add_session_config_entry(key, "1"),
        "cuda": lambda: with_cuda(SCORER, **{key: "1"}),
    }[where]
    with pytest.warns(RuntimeWarning, match=advice):
        give()
    give()


def test_a_malformed_option_is_refused():
    with pytest.raises(errors.InvalidArgument, match=r'gpu_mem_limit: .* got "2GB"'):
        with_cuda(SCORER, gpu_mem_limit="2GB")


@pytest.mark.parametrize("first", ["pass", "import onnxruntime"])
def test_install_redirects_imports_and_keeps_the_real_package_within_reach(first):
    code = f"""
        {first}
        import laneway.onnxruntime as ours
        ours.install()
        ours.install()
        import onnxruntime
        import onnxruntime.capi._pybind_state as state
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        from onnxruntime.quantization import QuantType

        assert onnxruntime.InferenceSession is InferenceSession is ours.InferenceSession
        assert state.NoSuchFile is NoSuchFile is onnxruntime.capi.onnxruntime_pybind11_state.NoSuchFile
        assert (onnxruntime.get_device(), onnxruntime.get_available_providers()) == ("CPU", [CPU])
        session = InferenceSession(SCORER, providers=[CPU])
        assert_same(session.run(None, feed()), expected(feed()))
        print(session.laneway_model.device, InferenceSession({STRINGS!r}).run(None, {{"words": ["a"]}})[0][0])
        import onnxruntime.capi.onnxruntime_pybind11_state as again
        assert again.NoSuchFile is NoSuchFile"""
    result = run_python(code)
    assert result.stdout == "cpu a\n"
    assert result.stderr.count("imported before install()") == (first != "pass")


def test_ort_s_own_tools_work_after_install(tmp_path):
    (tmp_path / "wide.onnx").write_bytes(wide(1))
    code = f"""
        import os
        import laneway.onnxruntime as ours
        ours.install()
        os.chdir({str(tmp_path)!r})
        import onnxruntime.capi.build_and_package_info
        from laneway.onnxruntime.quantization import QuantType
        from onnxruntime import backend, quantization
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        from onnxruntime.quantization.shape_inference import quant_pre_process
        from onnxruntime.tools.onnx_model_utils import optimize_model

        assert QuantType is quantization.QuantType is ours.quantization.QuantType
        x = np.ones((1, 1024), np.float32)
        batches = iter([{{"x": x}}])

        class Reader(quantization.CalibrationDataReader):
            def get_next(self):
                return next(batches, None)

        quant_pre_process("wide.onnx", "ready.onnx", skip_symbolic_shape=True)
        quantization.quantize_static("ready.onnx", "quantised.onnx", Reader())
        from pathlib import Path
        optimize_model(Path("wide.onnx"), Path("optimised.onnx"))
        for name in ("quantised.onnx", "optimised.onnx"):
            print(round(backend.run(name, x)[0][0, 0]))"""
    assert run_python(code, LANEWAY_DEVICE="reference").stdout == "1024\n1024\n"


def test_the_engine_needs_no_onnxruntime():
    code = """
        import sys
        sys.modules["onnxruntime"] = None
        import laneway.onnxruntime
        laneway.onnxruntime.install()
        import onnxruntime as ort
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

        ort.set_seed(1)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_free_dimension_override_by_name("batch", 2)
        session = ort.InferenceSession(SCORER, options)
        assert_same(session.run(None, feed() | {"spare": None}, ort.RunOptions()), expected(feed()))
        try:
            session.run(None, feed() | {"z": np.zeros(1)})
        except InvalidArgument:
            print(session.get_inputs()[0].shape, hasattr(ort, "OrtDevice"))"""
    assert run_python(code, LANEWAY_DEVICE="reference").stdout == "[2, 3] False\n"


def test_a_cpu_session_runs_in_a_forked_child():
    code = """
        import os
        import laneway.onnxruntime as ort
        session = ort.InferenceSession(SCORER, providers=[CPU])
        session.run(None, feed())
        if os.fork() == 0:
            for used in (session, ort.InferenceSession(REFUSED_SCORER, providers=[CPU])):
                assert_same(used.run(None, feed(1)), expected(feed(1)))
                print(used.laneway_model.runtime.stats()["succeeded"] > 0, flush=True)
            os._exit(0)
        assert os.wait()[1] == 0"""
    assert run_python(code).stdout == "True\nTrue\n"
