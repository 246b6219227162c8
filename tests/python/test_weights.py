"""One copy of each weight: shared by variants, branches and models, and not kept on the host as well."""

import json
import os
import subprocess
import sys
import time

import binding
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from operator_cases import assert_same, integers, make_model, normal, oracle_of, parse_model

MIB = 1 << 20
PAGE = 2 * MIB


def with_weights(graph, **weights):
    model = parse_model(graph)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def projection(weights, activation="Relu"):
    graph = f"(float[n, {len(weights)}] x) => (float[n, ?] y) {{ p = MatMul(x, w) y = {activation}(p) }}"
    return with_weights(graph, w=weights)


@pytest.fixture
def own(device):
    return binding.Runtime(device, max_lanes=1)


def test_separate_models_share_equal_weights_until_the_last_is_gone(own):
    weights, x = normal(1024, 1536), {"x": normal(2, 1024)}
    first, second = own.load(projection(weights), "fp32"), own.load(projection(weights, "Neg"), "fp32")
    assert (own.stats().models, own.stats().weight_bytes) == (2, weights.nbytes)
    other = own.load(projection(normal(1024, 1536, seed=1)), "fp32")
    assert own.stats().weight_bytes == 2 * weights.nbytes
    del first, other
    assert own.stats().weight_bytes == weights.nbytes
    assert_same(second.run(x), [-(x["x"] @ weights)])
    del second
    assert own.stats().weight_bytes == 0


def test_an_embedding_that_is_a_matmuls_weights_transposed_is_held_once(own):
    weights, ids = normal(1024, 1536), integers(0, 1536, 3)
    lookup = "(int64[n] ids) => (float[n, ?] y) { table = Transpose(w) x = Gather(table, ids)"
    tied = own.load(with_weights(lookup + " y = MatMul(x, w) }", w=weights), "fp32")
    alone = own.load(with_weights(lookup + " y = Neg(x) }", w=weights), "fp32")
    assert own.stats().weight_bytes == weights.nbytes
    assert_same(tied.run({"ids": ids}), [weights.T[ids] @ weights])
    assert_same(alone.run({"ids": ids}), [-weights.T[ids]])


def test_small_models_share_a_page(own):
    models = [own.load(projection(normal(8, 8, seed=seed)), "fp32") for seed in range(20)]
    assert (own.stats().models, own.stats().weight_bytes) == (len(models), PAGE)


def test_branches_share_their_weights_and_one_models_reserve(own):
    def branch(name, operator):
        return f"{name} () => (float[n, ?] {name}_y) {{ {name}_p = MatMul(x, w) {name}_y = {operator}({name}_p) }}"

    branches = f"then_branch = {branch('a', 'Neg')}, else_branch = {branch('b', 'Abs')}"
    weights, x = normal(1024, 1536), normal(2, 1024)
    graph = f"(bool c, float[n, 1024] x) => (float[n, ?] y) {{ y = If<{branches}>(c) }}"
    model = own.load(with_weights(graph, w=weights), "fp32")
    for condition, expected in ((True, -(x @ weights)), (False, np.abs(x @ weights))):
        assert_same(model.run({"c": np.array(condition), "x": x}), [expected])
    assert (own.stats().weight_bytes, own.stats().reserve_bytes) == (weights.nbytes, 40 * MIB)


@pytest.mark.parametrize("precision", ["fp32", "default", "fp16", "bf16"])
@pytest.mark.parametrize("storage", ["raw", "float_data", "external"])
@pytest.mark.parametrize("reader", ["y = Transpose(w)", "y = Identity(w)", "y = Det(w)"])
def test_a_later_plan_reads_a_constants_exact_bits(own, tmp_path, precision, storage, reader):
    weights = np.eye(160, dtype=np.float32) + normal(160, 160) / 100
    graph = f"""(float[n, 160] x, int64[k] shape, bool c) => (float[n, 160] p, float r, float z) {{
        p = MatMul(x, w)
        r = Reshape(x, shape)
        z = If<then_branch = a () => (float t) {{ t = Neg(r) }},
               else_branch = b () => (float u) {{ {reader} rank = Size(r) o = Cast<to = 1>(rank) u = Mul(y, o) }}>(c)
    }}"""
    source = with_weights(graph, w=weights)
    for output in (*source.graph.output[1:], *(a.g.output[0] for a in source.graph.node[-1].attribute)):
        output.type.tensor_type.ClearField("shape")
    if storage == "float_data":
        source.graph.initializer[0].CopyFrom(helper.make_tensor("w", TensorProto.FLOAT, weights.shape, weights))
    feeds = {"x": normal(1, 160), "shape": np.array([2, 80]), "c": np.array(False)}
    expected = oracle_of(source)(feeds)[2]
    onnx.save(source, tmp_path / "model.onnx", save_as_external_data=storage == "external")
    model = own.load(tmp_path / "model.onnx", precision, fallback="on")
    model.run(feeds | {"c": np.array(True)})
    np.testing.assert_array_equal(model.run(feeds)["z"], expected)


def test_tensors_may_overlap_in_external_data(own, tmp_path):
    weights = normal(256, 160)
    (tmp_path / "data").write_bytes(weights.tobytes())
    graph = """(float[n, 256] x, int64[k] shape) => (float[n, 160] p, float y) {
        p = MatMul(x, whole)
        y = Reshape(part, shape)
    }"""
    source = with_weights(graph, whole=weights, part=weights[128:])
    source.graph.output[1].type.tensor_type.ClearField("shape")
    for tensor, offset in zip(source.graph.initializer, (0, weights.nbytes // 2), strict=True):
        onnx.external_data_helper.set_external_data(tensor, "data", offset, len(tensor.raw_data))
        tensor.ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(source.SerializeToString())
    outputs = own.load(tmp_path / "model.onnx").run({"x": normal(1, 256), "shape": np.array([-1])})
    np.testing.assert_array_equal(outputs["y"], weights[128:].ravel())


MEASURE = """
import json, os, sys
import binding, numpy as np

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

runtime = binding.Runtime(sys.argv[1], max_lanes=1, pinned_budget=0)
before = resident()
model = runtime.load(sys.argv[2], sys.argv[3])
for rank in (1, 2, 3):
    model.run({"x": np.ones((1, 2048), "f"), "shape": np.array([-1, 1, 1][:rank])})
print(json.dumps([resident() - before, runtime.stats().weight_bytes]))
"""


@pytest.mark.parametrize(
    ("device_name", "precision", "dropped_bits"),
    [("reference", "default", 0), ("mock", "default", 1), ("reference", "fp16", 13)],
)
def test_the_host_keeps_only_the_bits_that_the_device_drops(build_dir, tmp_path, device_name, precision, dropped_bits):
    """Both devices' memory is the host's, so one copy is resident."""
    weights = normal(2048, 6144)
    graph = "(float[n, 2048] x, int64[k] shape) => (float y) { p = MatMul(x, w) y = Reshape(p, shape) }"
    source = with_weights(graph, w=weights)
    source.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(source, tmp_path / "model.onnx")
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    if device_name == "mock":
        env |= {"LD_LIBRARY_PATH": str(build_dir.resolve() / "mock-gpu"), "LANEWAY_CACHE_SIZE": "0"}
    command = [sys.executable, "-c", MEASURE, device_name.replace("mock", "cuda"), tmp_path / "model.onnx", precision]
    grown, stored = json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)
    assert stored == weights.nbytes // (2 if precision == "fp16" else 1)
    assert grown < stored + weights.nbytes * dropped_bits / 32 + 12 * MIB


@pytest.mark.parametrize("external", [False, True])
def test_onnx_runtime_packs_a_regions_weights(tmp_path, external):
    """Unpacked, a product of one row lays out all of its weights in each run, which takes many times as long."""
    size = 1024
    operands = ["x", "w", "r", "", "", "", "", "", "scale", "zero", "scale", "zero"]
    node = helper.make_node("DynamicQuantizeLSTM", operands, ["y"], domain="com.microsoft", hidden_size=size)
    weights = {name: integers(-64, 64, 1, size, 4 * size, dtype=np.int8, seed=name) for name in "wr"}
    weights |= {"scale": np.float32([1e-3]), "zero": np.int8([0])}
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 1, size])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1, 1, size])
    source = make_model([node], [x], [y], [numpy_helper.from_array(array, name) for name, array in weights.items()])
    as_inputs = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in source.graph.initializer]
    feeds, expected = {"x": normal(1, 1, size)}, oracle_of(source)
    onnx.save(source, tmp_path / "model.onnx", save_as_external_data=external)
    runtime = binding.Runtime("reference")
    packed = runtime.load(tmp_path / "model.onnx", fallback="on")
    unpacked = runtime.load(make_model([node], [x, *as_inputs], [y]), fallback="on")

    def least_seconds(model, inputs):
        times = []
        for _ in range(10):
            start = time.perf_counter()
            model.run(inputs)
            times.append(time.perf_counter() - start)
        return min(times)

    assert_same(packed.run(feeds), expected(feeds))
    assert least_seconds(packed, feeds) < least_seconds(unpacked, feeds | weights) / 3
