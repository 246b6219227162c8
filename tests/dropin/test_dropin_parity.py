"""Small programs that must end with the drop-in as they do with the real onnxruntime."""

import collections
import json
import queue
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as real
import pytest
from sample_models import CPU, CUDA, SCORER, feed, parse

import laneway.onnxruntime as ort

pytestmark = pytest.mark.filterwarnings("ignore")

NEGATE = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
ADD_WEIGHT = parse("g (float[2] x) => (float[2] y) <float[2] w = {5, 6}> { y = Add(x, w) }")
OVERRIDABLE = parse("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {5, 6}> { y = Add(x, w) }")
REPEATED = parse("g (float[n] x) => (float[n] a, float[n] a, float[n] b) { a = Neg(x)  b = Abs(x) }")
SCALE = parse("g (float[n] x, float s) => (float[n] y) { y = Mul(x, s) }")
POSITIONS = parse("g (float[n] x) => (int64[1, k] y) { y = NonZero(x) }")
STRINGS = parse("g (int64[n] x) => (string[n] y) { y = Cast<to = 8>(x) }")
SEQUENCE = parse("g (float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x, x) }")

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def floats(*values):
    return np.array(values, np.float32)


def run(module, model, options=None, /, **inputs):
    return module.InferenceSession(model, options).run(None, inputs)


def ports(listed):
    return [(port.name, port.type, port.shape) for port in listed]


def bound(module, model, *outputs, **inputs):
    session = module.InferenceSession(model)
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name in outputs:
        binding.bind_output(name)
    return session, binding


def bind_buffer(binding, name, array):
    binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)


def with_external_weights():
    Path("weights").mkdir()
    model = onnx.load_from_string(ADD_WEIGHT)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(floats(5, 6), "w"))
    onnx.save(model, "weights/model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    return Path("weights/model.onnx").read_bytes()


PROGRAMS |= {
    "one element for a scalar": lambda m: [run(m, SCALE, x=floats(1, 2), s=s) for s in (floats(3), [3], floats([3]))],
    "a vector for a scalar": lambda m: run(m, SCALE, x=floats(1, 2), s=floats(3, 4)),
    "a scalar's rank reaches the output": lambda m: run(
        m, parse("g (float x) => (float y) { y = Neg(x) }"), x=floats(2)
    ),
    "an index's rank reaches the output": lambda m: run(
        m, parse("g (float[2, 2] x, int64 i) => (float[2] y) { y = Gather(x, i) }"), x=floats([1, 2], [3, 4]), i=[1]
    ),
    "a scalar for a vector": lambda m: run(m, NEGATE, x=np.array(2, np.float32)),
    "a spare None": lambda m: run(m, NEGATE, x=floats(1), spare=None),
    "None for an unused input": lambda m: run(
        m, parse("g (float[1] x, float[1] unused) => (float[1] y) { y = Neg(x) }"), x=floats(1), unused=None
    ),
    "None for a used input": lambda m: run(m, NEGATE, x=None),
    "lists are cast": lambda m: run(m, SCORER, x=[np.ones(3), np.arange(3)], ids=[1.0, 0.5]),
    "a subclass of arrays": lambda m: run(m, NEGATE, x=np.ma.array(floats(1, 2))),
    "any mapping": lambda m: m.InferenceSession(NEGATE).run(None, collections.UserDict(x=floats(1))),
    "any iterable of names": lambda m: [
        m.InferenceSession(NEGATE).run(names, {"x": floats(1)}) for names in (("y", "y"), {"y"}, {"y": 0}.keys())
    ],
    "a fed initializer": lambda m: run(m, OVERRIDABLE, x=floats(1, 1), w=floats(2, 3)),
    "overridable initializers": lambda m: ports(m.InferenceSession(OVERRIDABLE).get_overridable_initializers()),
    "the real package's values": lambda m: run(m, NEGATE, x=real.OrtValue.ortvalue_from_numpy(floats(1))),
    "values for the real package": lambda m: run(real, NEGATE, x=m.OrtValue.ortvalue_from_numpy(floats(1))),
    "a repeated output": lambda m: run(m, REPEATED, x=floats(1, 2)),
    "a repeated output's ports": lambda m: ports(m.InferenceSession(REPEATED).get_outputs()),
    "an output asked for twice": lambda m: m.InferenceSession(REPEATED).run(["b", "a", "b"], {"x": floats(1)}),
    "inferred shapes": lambda m: [
        ports(m.InferenceSession(parse(f"g (float[n, 3] x) => ({y}) {{ y = Neg(x) }}")).get_outputs())
        for y in ("y", "float[] y", "float[?, ?] y", "float[a, b] y")
    ],
    "providers as a string": lambda m: m.InferenceSession(NEGATE, providers=CPU).run(None, {"x": floats(1)}),
    "too few provider options": lambda m: m.InferenceSession(NEGATE, None, [CUDA, CPU], [{}]).run(None, {"x": [1]}),
    "an unknown provider": lambda m: m.InferenceSession(NEGATE, providers=["Other", CPU]).run(None, {"x": [1]}),
    "a graph that is not sorted out": lambda m: run(m, parse("g (float[1] x) => (float[1] y) { y = Neg(z) }"), x=[1]),
    "no bytes": lambda m: m.InferenceSession(b""),
    "other methods of a session": lambda m: [
        (s.get_tuning_results(), s.end_profiling(), s.get_input_memory_infos()[0].name, s._model_meta.graph_name)
        for s in [m.InferenceSession(NEGATE)]
    ],
    "the module's other functions": lambda m: [m.get_all_providers(), m.get_build_info(), len(m.get_ep_devices())],
    "a capsule": lambda m: [m.OrtValue.from_dlpack(floats(1, 2).__dlpack__()).numpy()],
    "an extension's value": lambda m: m.OrtValue(real.OrtValue.ortvalue_from_numpy(floats(3))._ortvalue).numpy(),
    "a value of float8": lambda m: m.OrtValue.ortvalue_from_shape_and_type([2], 17).data_type(),
}


@program
def values_of_each_kind_reach_the_real_module(module):
    arrays = [np.array([True, False]), np.zeros((0, 3), np.float16), np.array(7, np.uint64)]
    return [module.OrtValue.ortvalue_from_numpy(array)._get_c_value().numpy() for array in arrays]


@program
def copied_tensors(module):
    source, target = (module.OrtValue.ortvalue_from_numpy(floats(value)) for value in (1, 2))
    target.update_inplace(source)
    return target.numpy()


@program
def strings_and_sequences_as_values(module):
    x = {"x": module.OrtValue.ortvalue_from_numpy(np.array([1, 2]))}
    (text,) = module.InferenceSession(STRINGS).run_with_ort_values(None, x)
    x = {"x": module.OrtValue.ortvalue_from_numpy(floats(1))}
    (items,) = module.InferenceSession(SEQUENCE).run_with_ort_values(None, x)
    again = run(module, parse("g (seq(float[n]) x) => (int64 y) { y = SequenceLength(x) }"), x=items)
    return text.numpy(), text.data_type(), text.shape(), items.is_tensor_sequence(), items.is_tensor(), again


@program
def bound_strings(module):
    session, binding = bound(module, STRINGS, "y", x=np.array([1, 2]))
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0].numpy()


@program
def a_held_output_is_written_again(module):
    session, binding = bound(module, NEGATE, "y", x=floats(1))
    before = binding.get_outputs()[0].has_value()
    session.run_with_iobinding(binding)
    held, copied = binding.get_outputs()[0], binding.copy_outputs_to_cpu()
    view = held.numpy()
    binding.bind_cpu_input("x", floats(2))
    session.run_with_iobinding(binding)
    binding.bind_output("y")
    binding.bind_cpu_input("x", floats(3))
    session.run_with_iobinding(binding)
    return before, held.numpy(), view, copied, binding.get_outputs()[0].numpy()


@program
def a_held_output_feeds_the_next_run(module):
    session, binding = bound(module, ADD_WEIGHT, "y", x=floats(1, 2))
    for _ in range(3):
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    return binding.copy_outputs_to_cpu()


@program
def an_output_over_its_input(module):
    x = floats(1, 2)
    session, binding = bound(module, ADD_WEIGHT, x=x)
    bind_buffer(binding, "y", x)
    session.run_with_iobinding(binding)
    return x


@program
def a_bound_scalar_of_one_element(module):
    session, binding = bound(module, SCALE, "y", x=floats(1, 2), s=floats(3))
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@program
def a_repeated_output_bound_twice(module):
    session, binding = bound(module, REPEATED, "a", "a", "b", x=floats(1, 2))
    session.run_with_iobinding(binding)
    first, a = binding.copy_outputs_to_cpu(), floats(0, 0)
    bind_buffer(binding, "a", a)
    session.run_with_iobinding(binding)
    return first, a


@program
def the_real_package_s_binding(module):
    session = module.InferenceSession(NEGATE)
    binding = real.IOBinding(session)
    binding.bind_ortvalue_input("x", module.OrtValue.ortvalue_from_numpy(floats(1)))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@program
def outputs_as_a_vector(module):
    session, binding = bound(module, NEGATE, "y", x=floats(1))
    session.run_with_iobinding(binding)
    return binding.get_outputs_as_ortvaluevector()[0].numpy().copy()


@program
def an_error_goes_to_the_callback(module):
    options, reports = module.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session, inputs = module.InferenceSession(SCORER, options), feed() | {"x": np.zeros((2, 3))}
    session.run_async(None, inputs, lambda *report: reports.put(report), 5)
    results, label, error = reports.get(timeout=60)
    return results, label, bool(error)


@program
def bytes_with_a_folder_of_weights(module):
    options = module.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", "weights")
    return run(module, with_external_weights(), options, x=floats(1, 1))


@program
def a_file_with_another_folder_of_weights(module):
    with_external_weights()
    shutil.copytree("weights", "other")
    floats(7, 8).tofile("other/w.bin")
    options = module.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", "other")
    return run(module, "weights/model.onnx", options, x=floats(1, 1))


@program
def an_added_initializer(module):
    options, w = module.SessionOptions(), module.OrtValue.ortvalue_from_numpy(floats(7, 8))
    options.add_initializer("w", w)
    session = module.InferenceSession(ADD_WEIGHT, options)
    binding = session.io_binding()
    binding.bind_cpu_input("x", floats(2, 2))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return session.run(None, {"x": floats(1, 1)}), binding.copy_outputs_to_cpu()


@program
def added_external_initializers(module):
    options, w = module.SessionOptions(), module.OrtValue.ortvalue_from_numpy(floats(7, 8))
    options.add_external_initializers(["w"], [w])
    return run(module, with_external_weights(), options, x=floats(1, 1))


@program
def external_initializers_in_memory(module):
    options, w = module.SessionOptions(), floats(7, 8).tobytes()
    options.add_external_initializers_from_files_in_memory(["w.bin"], [w], [len(w)])
    return run(module, with_external_weights(), options, x=floats(1, 1))


@program
def an_adapter(module):
    written, adapter, options = module.AdapterFormat(), module.LoraAdapter(), module.RunOptions()
    written.set_parameters({"w": module.OrtValue.ortvalue_from_numpy(floats(7, 8))})
    written.export_adapter("adapter")
    adapter.Load("adapter")
    options.add_active_adapter(adapter)
    return module.InferenceSession(OVERRIDABLE).run(None, {"x": floats(1, 1)}, options)


@program
def a_size_by_its_denotation(module):
    model, options = onnx.load_from_string(NEGATE), module.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 4)
    session = module.InferenceSession(model.SerializeToString(), options)
    return ports(session.get_inputs() + session.get_outputs())


@program
def an_optimised_model_in_either_format(module):
    results = []
    for path in ("optimised.onnx", "optimised.ort"):
        options = module.SessionOptions()
        options.optimized_model_filepath = path
        results += run(module, ADD_WEIGHT, options, x=floats(1, 1)) + run(module, path, x=floats(2, 2))
    return results


@program
def a_profile(module):
    options = module.SessionOptions()
    options.enable_profiling = True
    session = module.InferenceSession(NEGATE, options)
    session.run(None, {"x": floats(1)})
    return [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())]


@program
def a_subclass_of_options(module):
    class Options(module.SessionOptions):
        def __init__(self):
            super().__init__()
            self.label, self.intra_op_num_threads = "mine", 1

    return run(module, NEGATE, Options(), x=floats(1))


def described(result):
    if isinstance(result, np.ndarray):
        return result.dtype, result.shape, result.tolist()
    return [described(item) for item in result] if isinstance(result, list | tuple) else result


def ending(function, module, folder, monkeypatch):
    folder.mkdir()
    monkeypatch.chdir(folder)
    try:
        return described(function(module))
    except Exception as error:
        if function not in MISTAKES:
            raise
        return type(error).__name__


MISTAKES = [
    PROGRAMS[name]
    for name in ("a scalar for a vector", "None for a used input", "a graph that is not sorted out", "no bytes")
]


@pytest.mark.parametrize("function", PROGRAMS.values(), ids=PROGRAMS)
def test_a_program_ends_the_same(function, any_device, tmp_path, monkeypatch):
    wanted = ending(function, real, tmp_path / "real", monkeypatch)
    assert ending(function, ort, tmp_path / "laneway", monkeypatch) == wanted


@pytest.mark.parametrize(
    "path",
    [
        "",
        "InferenceSession",
        "IOBinding",
        "OrtValue",
        "SessionOptions",
        "RunOptions",
        "capi",
        "capi._pybind_state",
        "capi.onnxruntime_inference_collection",
    ],
)
def test_every_public_name_is_there(path):
    ours, theirs = ort, real
    for name in filter(None, path.split(".")):
        ours, theirs = getattr(ours, name), getattr(theirs, name)
    assert [name for name in dir(theirs) if not name.startswith("_") and not hasattr(ours, name)] == []


def test_a_held_output_whose_shape_changes_gets_new_memory(any_device):
    session, binding = bound(ort, POSITIONS, "y")
    held = []
    for x in (floats(1, 0), floats(1, 1), floats(0, 1, 1), floats(1)):
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        held += binding.get_outputs()
    assert [value.numpy().tolist() for value in held] == [[[0]], [[1, 2]], [[1, 2]], [[0]]]


def test_one_element_for_a_scalar_stays_on_the_device(any_device):
    session = ort.InferenceSession(SCALE)
    before = session.laneway_model.runtime.stats()["succeeded"]
    assert session.run(None, {"x": floats(1, 2), "s": floats(3)})[0].tolist() == [3, 6]
    assert session.laneway_model.runtime.stats()["succeeded"] == before + 1


@pytest.mark.parametrize("changed", ["weights/model.onnx", "weights/w.bin"])
def test_a_refused_request_never_runs_on_changed_files(changed, any_device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with_external_weights()
    session = ort.InferenceSession("weights/model.onnx")
    Path(changed).write_bytes(ADD_WEIGHT if changed.endswith("onnx") else floats(7, 8).tobytes())
    with pytest.raises(real.capi._pybind_state.NotImplemented, match="files have changed"):
        session.run(None, {"x": None})


def test_a_seed_fixes_the_numbers_of_later_sessions(any_device, monkeypatch):
    monkeypatch.setattr(ort._options, "seed", None)
    model = parse("g (float[8] x) => (float[8] y) { y = RandomNormalLike(x) }")
    draws = []
    for seed in (7, 7, -8):
        ort.set_seed(seed)
        session = ort.InferenceSession(model)
        draws.append([session.run(None, {"x": np.zeros(8, np.float32)})[0].tolist() for _ in range(2)])
    assert draws[0] == draws[1] != draws[2]
    assert draws[0][0] != draws[0][1]
