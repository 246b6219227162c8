"""The plugin inside the real onnxruntime package. The models' values are small whole numbers, so all bits agree."""

import ctypes
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import binding
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as errors
from plugin_sessions import DEVICE, HOST, NAMES_CUDA, ORT_MINOR, PLUGIN, on_cpu, session, session_options
from sample_models import REFUSED_SCORER, SCORER, assert_same, expected, feed, parse, wide

from bench.models import catalog
from bench.models.requests import request

MIB = 1 << 20
X = np.float32([[1, -2], [3, 4]])

BRANCH = parse("""g (bool[1] c, float[n, 2] x, float[n, 2] z) => (float[n, 2] y) <float[2] w = {1, 2}> {
    a = Relu(x)
    y = If(c) <then_branch = t () => (float[n, 2] r) { q = Mul(a, w) r = Add(q, z) },
               else_branch = e () => (float[n, 2] s) <float[2] k = {5, 6}> { s = Sub(a, k) }> }""")

LOOP = """g (int64 rounds, float[n, 2] x) => (float[n, 2] y, float[m, n, 2] all) <float[2] w = {1, 2}> {
    y, all = Loop(rounds, , x) <body = b (int64 i, bool go, float[n, 2] s) => (bool on, float[n, 2] t, float[n, 2] u) {
        on = Identity(go)
        u = Mul(s, w)
        %s }> }"""

# The engine lacks Det, and it has Cast but not to strings.
ALTERNATING = parse("""g (float[2, 2] x) => (float[2, 2] y, string[2, 2] words)
    <int8[2] stored = {2, 4}, float scale = {0.5}> {
    w = DequantizeLinear(stored, scale)
    a = Abs(x)
    d = Det(a)
    r = Round(d)
    b = Mul(a, r)
    y = Add(b, w)
    words = Cast<to = 8>(y) }""")


def test_the_package_and_the_doctor_give_its_path():
    import laneway.onnxruntime

    assert Path(laneway.onnxruntime.plugin_path()).name == PLUGIN.name
    assert hasattr(ctypes.CDLL(laneway.onnxruntime.plugin_path()), "CreateEpFactories")
    printed = subprocess.run([binding.BUILD_DIR / "laneway", "doctor"], capture_output=True, text=True).stdout
    assert f"ORT plugin    ok       {PLUGIN}\n" in printed


@pytest.mark.parametrize("name", catalog.SMALL)
def test_whole_models_agree_with_the_cpu_provider(provider, name):
    path = catalog.path(name)
    ours, theirs = session(path, provider, whole=True, precision="fp32"), on_cpu(path)
    for batch in (1, 3):
        inputs = request(name, batch, batch, 9)
        for result, wanted in zip(ours.run(None, inputs), theirs.run(None, inputs), strict=True):
            assert np.abs(result - wanted).max() <= 1e-4 * np.abs(wanted).max()


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        (BRANCH, [{"c": np.array([taken]), "x": X, "z": 7 * X} for taken in (True, False)]),
        (parse(LOOP % "t = Add(u, x)"), [{"rounds": np.array(rounds), "x": X} for rounds in (1, 3)]),
    ],
    ids=["If", "Loop"],
)
def test_control_flow_is_taken_whole(provider, model, feeds):
    ours = session(model, provider, whole=ORT_MINOR >= 27)
    for inputs in feeds:
        assert_same(ours.run(None, inputs), on_cpu(model).run(None, inputs))


@pytest.mark.skipif(ORT_MINOR < 24, reason="1.23 fuses in one graph only")
def test_of_a_body_that_the_engine_cannot_run_it_takes_the_rest(provider, runtime):
    model = parse(LOOP % "d = Det(x) r = Round(d) t = Add(u, r)")
    inputs = {"rounds": np.array(3), "x": X}
    before = runtime.stats().succeeded
    assert_same(session(model, provider).run(None, inputs), on_cpu(model).run(None, inputs))
    assert runtime.stats().succeeded == before + 3


def test_what_the_engine_lacks_is_left_to_ort_between_the_fewest_groups(provider, runtime, capfd):
    ours = session(ALTERNATING, provider)
    assert capfd.readouterr().err == "laneway: g (in memory): these operators are left to ONNX Runtime: Cast, Det\n"
    before = runtime.stats().succeeded
    assert_same(ours.run(None, {"x": X}), on_cpu(ALTERNATING).run(None, {"x": X}))
    assert runtime.stats().succeeded == before + 2
    assert_same(session(REFUSED_SCORER, provider).run(None, feed()), expected(feed()))


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("g (float[n, 2] x) => (int64[2, m] y) { r = Relu(x) y = NonZero(r) }", {"x": X}),
        ("g (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }", {"x": X[:0]}),
        ("g (float x) => (y) { y = Neg(x) }", {"x": X[0]}),
        ("g (float[n, 2] x, float[n, 2] z) => (float[n, 2] y) { y = Add(x, z) }", {"x": X, "z": X[:1]}),
        ("g (float[n, 2] x, float[2] w) => (float[n, 2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }", {"x": X}),
        (
            "g (float[n, 2] x, float[2] w) => (float[n, 2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }",
            {"x": X, "w": X[1]},
        ),
        (
            "g (float[n, 2, 2] x) => (float[n] y) <float[1] d> { d = Det(x) y = Round(d) }",
            {"x": np.stack([X, 2 * X])},
        ),
    ],
    ids=["sizes from data", "empty", "array for a scalar", "misused names", "default", "overridden", "stale shape"],
)
def test_it_takes_the_requests_that_ort_does(provider, runtime, text, inputs):
    before = runtime.stats().succeeded
    assert_same(session(parse(text), provider).run(None, inputs), on_cpu(parse(text)).run(None, inputs))
    assert runtime.stats().succeeded == before + 1


def test_concurrent_runs_of_several_sessions_share_batches(provider, runtime):
    sessions = [session(wide(1), provider, precision="fp32") for _ in range(2)]

    def call(thread):
        for turn in range(3):
            (y,) = sessions[thread % 2].run(None, {"x": np.full((1, 1024), thread + turn, np.float32)})
            assert (y == 1024 * (thread + turn)).all()

    before = runtime.stats()
    # A busy machine may not let the threads meet at once.
    for _ in range(50):
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(call, range(32)))
        after = runtime.stats()
        if after.batches - before.batches < after.succeeded - before.succeeded:
            return
    pytest.fail("no batch had two requests")


def test_ten_sessions_hold_the_weights_once_and_give_them_back(provider, runtime):
    before = runtime.stats().weight_bytes
    sessions = [session(wide(1), provider)]
    alone = runtime.stats().weight_bytes
    sessions += [session(wide(1), other) for other in [HOST, DEVICE] * 5]
    assert before + 4 * MIB <= alone == runtime.stats().weight_bytes
    sessions.clear()
    assert runtime.stats().weight_bytes == before


def test_sessions_share_one_budget(runtime):
    first = session(wide(1), memory_budget="300MiB")
    second = session(wide(2))
    assert runtime.stats().memory_budget == 300 * MIB
    with pytest.raises(errors.Fail, match="budget"):
        session(wide(3), memory_budget="5MiB")
    assert runtime.stats().memory_budget == 300 * MIB
    del first
    assert runtime.stats().memory_budget == 0
    assert second.run(None, {"x": np.ones((1, 1024), np.float32)})[0][0, 0] == 2048


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"precison": "fp16"}, 'did you mean "precision"'),
        ({"precision": "fq16"}, 'did you mean "fp16"'),
        ({"priority": "hihg"}, 'did you mean "high"'),
        ({"memory_budget": "lots"}, "memory_budget"),
        ({"device": "ort:CUDA"}, "add its own provider"),
    ],
)
def test_a_wrong_option_is_an_error_that_python_does_not_answer_with_the_cpu(provider, options, advice):
    with pytest.raises(errors.InvalidArgument, match=advice):
        ort.InferenceSession(SCORER, session_options(provider, **options))


def test_a_missing_gpu_is_an_error_and_cpu_takes_nothing(runtime):
    with pytest.raises(Exception, match=r"driver|GPU"):
        session(SCORER, device="cuda:99")
    before = runtime.stats().succeeded
    assert_same(session(SCORER, device="cpu").run(None, feed()), expected(feed()))
    assert runtime.stats().succeeded == before


def test_a_bad_request_fails_alone(provider):
    ours = session(SCORER, provider)
    with pytest.raises(errors.InvalidArgument, match="index"):
        ours.run(None, feed() | {"ids": np.int64([0, 7])})
    assert_same(ours.run(None, feed()), expected(feed()))


@NAMES_CUDA
def test_bound_values_on_the_device_are_used_in_place(runtime):
    ours, inputs = session(SCORER, DEVICE), feed()
    x = ort.OrtValue.ortvalue_from_numpy(inputs["x"], "cuda")
    y = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, "cuda")
    assert runtime.stats().tensor_bytes > 0
    bound = ours.io_binding()
    bound.bind_ortvalue_input("x", x)
    bound.bind_cpu_input("ids", inputs["ids"])
    bound.bind_ortvalue_output("y", y)
    bound.bind_output("product", "cuda")
    for seed in range(3):
        inputs["x"] = feed(seed)["x"]
        x.update_inplace(inputs["x"])
        ours.run_with_iobinding(bound)
        assert [value.device_name() for value in bound.get_outputs()] == ["cuda", "cuda"]
        assert_same([y.numpy(), bound.get_outputs()[1].numpy()], expected(inputs))

    bound.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32, "cuda"))
    with pytest.raises(RuntimeError, match="shape"):
        ours.run_with_iobinding(bound)


def test_an_output_may_be_bound_over_an_input(runtime):
    ours = session(parse("g (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }"))
    value = ort.OrtValue.ortvalue_from_numpy(X.copy())
    bound = ours.io_binding()
    bound.bind_ortvalue_input("x", value)
    bound.bind_ortvalue_output("y", value)
    ours.run_with_iobinding(bound)
    assert_same([value.numpy()], [X @ X])


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
def test_a_run_follows_the_work_on_its_stream(runtime):
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream()
    ours = session(wide(1), DEVICE, user_compute_stream=stream.cuda_stream)
    x, y = torch.zeros((2, 1, 1024), device="cuda")
    torch.cuda.synchronize()
    bound = ours.io_binding()
    bound.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    bound.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    for value in range(1, 4):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)
            x.fill_(value)
            ours.run_with_iobinding(bound)
            assert (y == 1024 * value).all()


def run_python(code, *arguments, **variables):
    start = """
        import gc, sys, binding, numpy as np, onnxruntime as ort
        from plugin_sessions import *
        from sample_models import *
        ort.register_execution_provider_library("laneway", str(PLUGIN))"""
    command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(code), *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_sessions_may_outlive_the_library_and_the_interpreter(device):
    code = """
        first = [session(SCORER, provider) for provider in (HOST, DEVICE)]
        ort.unregister_execution_provider_library("laneway")
        ort.register_execution_provider_library("again", str(PLUGIN))
        second = session(SCORER)
        ort.unregister_execution_provider_library("again")
        for used in (*first, second):
            assert_same(used.run(None, feed()), expected(feed()))
        del first
        print("done")"""
    assert run_python(code) == "done\n"


def test_ort_keeps_no_copy_of_the_weights(device, tmp_path):
    """A second session of a model adds nothing in Laneway, so all that it adds is ONNX Runtime's."""
    model = onnx.load_from_string(parse("g (int64[n] ids) => (float[n, 1024] y) { y = Gather(table, ids) }"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((16 * 1024, 1024), np.float32), "table"))
    onnx.save(model, tmp_path / "table.onnx")
    code = """
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
        sessions = [session(sys.argv[1])]
        before = resident()
        sessions.append(session(sys.argv[1]))
        print(resident() - before)"""
    assert int(run_python(code, tmp_path / "table.onnx")) < 16 * MIB


@NAMES_CUDA
def test_values_cross_a_gpu_s_memory_and_streams():
    """The mock driver runs no kernel, but it copies, and only once someone waits."""
    code = """
        runtime = binding.Runtime("cuda:0", shared="true")
        (gpu,) = ep_devices(DEVICE)
        assert gpu.ep_metadata["device"] == "cuda:0"
        numbers = np.arange(6, dtype=np.float32).reshape(2, 3)
        first, second = (ort.OrtValue.ortvalue_from_numpy(x, "cuda") for x in (numbers, 0 * numbers))
        ort.copy_tensors([first], [second], gpu.create_sync_stream())
        assert_same([second.numpy()], [numbers])
        ours = session(parse("g (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }"), DEVICE, memory_budget="256MiB")
        bound = ours.io_binding()
        bound.bind_ortvalue_input("x", first)
        bound.bind_ortvalue_output("y", second)
        ours.run_with_iobinding(bound)
        assert ours.run(None, {"x": numbers})[0].shape == (2, 3)
        try:
            ours.run(None, {"x": np.zeros((1 << 25, 3), np.float32)})
        except Exception as error:
            print("budget" in str(error), runtime.stats().succeeded)"""
    mock = {"LD_LIBRARY_PATH": str(binding.BUILD_DIR / "mock-gpu"), "LANEWAY_DEVICE": "cuda"}
    assert run_python(code, **mock) == "True 2\n"


@pytest.mark.full
def test_a_model_over_four_gib_goes_through_a_temporary_file(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    rows = 1100 * 1024 // 4
    model = onnx.load_from_string(
        parse("""g (int64[n] ids) => (y) {
        a = Gather(t0, ids) b = Gather(t1, ids) c = Gather(t2, ids) d = Gather(t3, ids) y = Sum(a, b, c, d) }""")
    )
    with (tmp_path / "data").open("wb") as data:
        for index in range(4):
            table = model.graph.initializer.add(name=f"t{index}", data_type=1, dims=[rows, 1024], data_location=1)
            table.external_data.add(key="location", value="data")
            table.external_data.add(key="offset", value=str(data.tell()))
            data.seek(4096 * (rows - 1), os.SEEK_CUR)
            data.write(np.full(1024, 1 << index, np.float32))
    onnx.save(model, tmp_path / "large.onnx")
    (y,) = session(tmp_path / "large.onnx", whole=True).run(None, {"ids": np.int64([0, rows - 1])})
    assert y[:, 0].tolist() == [0, 15]
    assert {file.name for file in tmp_path.iterdir()} == {"data", "large.onnx"}
