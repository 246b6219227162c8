"""The Python drop-in beside the real onnxruntime, which says what is right."""

import inspect
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as real
import pytest
from sample_models import CPU, CUDA, SCORER, assert_same, expected, feed, parse

import laneway.onnxruntime as ort
from laneway.onnxruntime import _stand_ins

real.set_default_logger_severity(4)


def outcome(action):
    """The name of the exception's type."""
    with pytest.raises(Exception) as caught:
        action()
    return caught.type.__name__


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize("kind", ["InferenceSession", "IOBinding", "OrtValue"])
def test_methods_take_the_same_arguments(kind):
    ours, theirs = getattr(ort, kind), getattr(real, kind)
    shared = public(ours) - {"laneway_model"} | ({"__init__"} if kind != "OrtValue" else set())
    # Releases add and drop methods at the edges.
    shared &= set(dir(theirs))
    assert len(shared) > 10
    for name in shared:
        mine, wanted = (
            [(parameter.name, parameter.default, parameter.kind) for parameter in signature.parameters.values()]
            for signature in (inspect.signature(getattr(owner, name)) for owner in (ours, theirs))
        )
        assert mine == wanted[: len(mine)], name
        assert all(default is not inspect.Parameter.empty for _, default, _ in wanted[len(mine) :]), name


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_attributes_and_defaults(kind):
    ours, theirs = getattr(_stand_ins, kind)(), getattr(real, kind)()
    for name in public(theirs):
        if not callable(value := getattr(theirs, name)):
            assert getattr(ours, name) == getattr(value, "value", value), name
    for options in (ours, getattr(ort, kind)()):
        with pytest.raises(AttributeError):
            options.log_severity = 1


@pytest.mark.parametrize("kind", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums_have_the_same_numbers(kind):
    theirs = {name: int(member) for name, member in getattr(real, kind).__members__.items()}
    assert theirs.items() <= getattr(_stand_ins, kind).__members__.items()


def test_the_version_is_the_installed_one():
    assert ort.__version__ == real.__version__


def test_ports_and_metadata_read_the_same(any_device):
    types = ["float", "float16", "double", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]
    shapes = ['["batch size", 3]', "[?, n]", ""]
    ports = [f"{kind}{shapes[index % 3]} {{}}{index}" for index, kind in enumerate(types)]
    inputs, outputs = (", ".join(port.format(letter) for port in ports) for letter in "xy")
    copies = parse(f"g ({inputs}) => ({outputs}) {{ {' '.join(f'y{i} = Identity(x{i})' for i in range(len(types)))} }}")
    for model in (SCORER, copies):
        ours, theirs = ort.InferenceSession(model), real.InferenceSession(model)
        for query in ("get_inputs", "get_outputs"):
            assert [str(port) for port in getattr(ours, query)()] == [str(port) for port in getattr(theirs, query)()]
        metadata = theirs.get_modelmeta()
        assert vars(ours.get_modelmeta()) == {name: getattr(metadata, name) for name in public(metadata)}


def test_runs_give_the_same(any_device, tmp_path):
    path = tmp_path / "scorer.onnx"
    path.write_bytes(SCORER)
    ours, theirs = ort.InferenceSession(path), real.InferenceSession(path)
    assert (ours.laneway_model.device, ours._model_path) == (any_device, str(path))
    assert ours._providers == list(ours._provider_options) == ([CUDA, CPU] if any_device == "cuda:0" else [CPU])

    strided = feed() | {"x": np.arange(6, dtype=np.float32).reshape(3, 2).T}
    lists = {"x": [[1, 2, 3]], "ids": [1]}
    for inputs in (feed(), strided, lists, feed(batch=0)):
        for names in (None, [], ["product"], ["product", "y"]):
            results = ours.run(names, inputs)
            assert type(results) is list
            assert_same(results, theirs.run(names, inputs))


def test_a_scalar_goes_in_and_out(any_device):
    model = parse("g (int64 rate) => (int64 twice) { twice = Add(rate, rate) }")
    inputs = {"rate": np.array(16000)}
    assert_same(ort.InferenceSession(model).run(None, inputs), real.InferenceSession(model).run(None, inputs))


def terminated(module):
    options = module.RunOptions()
    options.terminate = True
    return options


ENDLESS = parse("""
    g (float[8] x, int64 rounds) => (float[8] y) <bool go = {1}> {
        y = Loop(rounds, go, x) <body = round (int64 i, bool on, float[8] old) => (bool still, float[8] new) {
            still = Identity(on)
            new = Sin(old)
        }>
    }""")


@pytest.mark.parametrize("is_bound", [False, True])
def test_terminate_stops_a_running_loop(engine, is_bound):
    session, options = ort.InferenceSession(ENDLESS), ort.RunOptions()
    inputs = {"x": np.ones(8, np.float32), "rounds": np.array(1 << 40)}
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y")
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(RuntimeError if is_bound else ort.capi.onnxruntime_pybind11_state.Fail, match="terminate"):
        session.run_with_iobinding(binding, options) if is_bound else session.run(None, inputs, options)
    assert session.run(None, inputs | {"rounds": np.array(0)})[0].tolist() == [1] * 8


@pytest.mark.filterwarnings("error")
def test_a_fed_initializer_stays_on_the_engine(engine):
    model = parse("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {5, 6}> { y = Add(x, w) }")
    session, x, w = ort.InferenceSession(model), np.float32([1, 2]), np.float32([30, 0, 40])[::2]
    for fed in (w, w.copy(), ort.OrtValue.ortvalue_from_numpy(w)):
        assert session.run(None, {"x": x, "w": fed})[0].tolist() == [31, 42]
    assert session.run(None, {"x": x})[0].tolist() == [6, 8]


def test_an_output_whose_size_depends_on_data_takes_one_run(engine):
    session = ort.InferenceSession(parse("g (float[n] x) => (int64[1, k] y) { y = NonZero(x) }"))
    binding, runtime = session.io_binding(), session.laneway_model.runtime
    binding.bind_output("y", "cuda" if engine.startswith("cuda") else "cpu")
    for x, positions in (([1, 0, 0], [0]), ([0, 0, 1], [2]), ([1, 1, 0], [0, 1])):
        before = runtime.stats()
        binding.bind_cpu_input("x", np.float32(x))
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == [positions]
        assert [runtime.stats()[count] - before[count] for count in ("succeeded", "failed")] == [1, 0]


MISTAKES = {
    "missing input": lambda module, session: session.run(None, {"x": feed()["x"]}),
    "unknown input": lambda module, session: session.run(None, feed() | {"z": np.zeros(1)}),
    "unknown output": lambda module, session: session.run(["z"], feed()),
    "wrong type": lambda module, session: session.run(None, feed() | {"x": np.zeros((2, 3))}),
    "wrong rank": lambda module, session: session.run(None, feed() | {"x": np.zeros(3, np.float32)}),
    "wrong size": lambda module, session: session.run(None, feed() | {"x": np.zeros((2, 4), np.float32)}),
    "bad index": lambda module, session: session.run(None, feed() | {"ids": np.array([0, 2])}),
    "terminated": lambda module, session: session.run(None, feed(), terminated(module)),
    "missing file": lambda module, session: module.InferenceSession("missing.onnx"),
    "junk": lambda module, session: module.InferenceSession(b"junk junk"),
    "not a path": lambda module, session: module.InferenceSession(3),
    "unknown operator": lambda module, session: module.InferenceSession(SCORER.replace(b"Gather", b"Gathex")),
    "options of no provider": lambda module, session: session.set_providers([CPU], [{}, {}]),
    "a provider that is no name": lambda module, session: session.set_providers([3]),
    "unset entry": lambda module, session: module.RunOptions().get_run_config_entry("gpu_graph_id"),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_raises_the_same_type(any_device, mistake):
    ours, theirs = ort.InferenceSession(SCORER), real.InferenceSession(SCORER)
    assert outcome(lambda: mistake(ort, ours)) == outcome(lambda: mistake(real, theirs))
    assert_same(ours.run(None, feed()), expected(feed()))


def test_an_error_is_caught_by_either_package_s_type_and_can_be_pickled(any_device):
    with pytest.raises(real.capi.onnxruntime_pybind11_state.InvalidArgument) as caught:
        ort.InferenceSession(SCORER).run(["z"], feed())
    assert str(caught.value).startswith('[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : unknown output "z"')
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, ort.capi.onnxruntime_pybind11_state.InvalidArgument)


def test_the_real_package_s_options_are_accepted(any_device):
    ort._errors.warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match="initializers"):
        session = ort.InferenceSession(SCORER, real.SessionOptions())
    assert_same(session.run(None, feed(), real.RunOptions()), expected(feed()))


def test_a_subclass_runs_from_many_threads(any_device):
    class Doubled(ort.InferenceSession):
        def run(self, seed):
            return 2 * super().run(["y"], feed(seed, 1 + seed % 3))[0]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(Doubled(SCORER).run, range(200)))
    assert_same(results, [2 * expected(feed(seed, 1 + seed % 3))[0] for seed in range(200)])


def test_run_async_reports_results_and_errors(any_device):
    session, reports = ort.InferenceSession(SCORER), queue.Queue()
    session.run_async(["product"], feed(), lambda *report: reports.put(report), "first")
    results, label, error = reports.get(timeout=60)
    assert (label, error) == ("first", "")
    assert_same(results, expected(feed())[1:])

    session.run_async(None, feed() | {"ids": np.array([0, 2])}, lambda *report: reports.put(report), None)
    results, _, error = reports.get(timeout=60)
    assert results == []
    assert "Gather" in error


def test_a_size_override_shows_in_the_ports(any_device):
    shapes = []
    for module in (ort, real):
        options = module.SessionOptions()
        options.add_free_dimension_override_by_name("batch", 4)
        shapes.append(module.InferenceSession(SCORER, options).get_inputs()[0].shape)
    assert shapes == [[4, 3], [4, 3]]
