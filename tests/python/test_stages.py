"""Models that do not lower as one graph, against ONNX Runtime."""

import gc
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import binding
import numpy as np
import onnx
import onnxruntime
import pytest
import random_graphs
from onnx import helper, numpy_helper
from operator_cases import run_oracle

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def parse(graph, **weights):
    header = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 2]> model '
    model = onnx.parser.parse_model(header + graph)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def oracle(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def assert_close(outputs, expected):
    for got, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)


def check(runtime, model, *requests, fallback="off"):
    """Compares run and submit with the oracle, and gives how many stages and kernels the requests waited for."""
    loaded, session = runtime.load(model, precision="fp32", fallback=fallback), oracle(model)
    before = runtime.stats().variants_compiled
    for request in requests:
        feeds = {name: np.asarray(value) for name, value in request.items()}
        assert_close(loaded.run(feeds), session.run(None, feeds))
        assert_close(loaded.submit(feeds).get(), session.run(None, feeds))
    return runtime.stats().variants_compiled - before


AROUND_A_REGION = parse(
    """(float[n, 64] x) => (float[n, 64] y, float[n, 64] z) {
        a = MatMul(x, w)
        shape = Shape(a)
        [first] b = ai.onnx.ml.Binarizer<threshold = 0.0>(x)
        c = Relu(a)
        [second] d = ai.onnx.ml.LabelEncoder<keys_floats = [0.0], values_floats = [2.0], default_float = 1.0>(c)
        e = Add(b, d)
        f = Reshape(e, shape)
        turned = Transpose(w)
        g = MatMul(f, turned)
        y = Add(g, a)
        z = Identity(x)
    }""",
    w=normal(64, 64) / 8,
)


def test_a_region_runs_between_stages_that_loading_has_compiled(runtime):
    requests = [{"x": normal(rows, 64)} for rows in [1, 3, 100, 0]]
    assert check(runtime, AROUND_A_REGION, *requests, fallback="on") == 0


def test_loading_names_the_operators_once(device, capfd):
    model = binding.Runtime(device).load(AROUND_A_REGION, fallback="on")
    model.run({"x": normal(2, 64)})
    (notice,) = [line for line in capfd.readouterr().err.splitlines() if "fall back" in line]
    assert "ai.onnx.ml.Binarizer, ai.onnx.ml.LabelEncoder" in notice


def test_without_fallback_or_onnx_runtime_the_error_names_every_node(runtime, device):
    with pytest.raises(binding.Unsupported, match=r'(?s)fallback to ONNX Runtime is off.*"first".*"second"'):
        runtime.load(AROUND_A_REGION)
    with pytest.raises(binding.Unsupported, match=r'(?s)needs ONNX Runtime.*"first".*"second".*cannot load'):
        binding.Runtime(device, ort_library="/nowhere.so").load(AROUND_A_REGION, fallback="on")


def test_sequences_and_strings_pass_between_regions(runtime):
    model = parse(
        """(float[4, n] x) => (float[?, n] y, float[600] back) {
            parts = SplitToSequence(x)
            part = SequenceAt(parts, one)
            bent = Tanh(part)
            more = SequenceInsert(parts, bent)
            y = ConcatFromSequence<axis = 0>(more)
            words = Cast<to = 8>(w)
            same = Identity(words)
            back = Cast<to = 1>(same)
        }""",
        one=np.array(1),
        w=normal(600),
    )
    check(runtime, model, {"x": normal(4, 3)}, {"x": normal(4, 5)}, fallback="on")


def test_one_variant_serves_all_positive_sizes(runtime):
    model = parse("""(float[n] x, int64[2] shape, int64[1] start, int64[1] end) => (float[?, ?] y) {
        a = Reshape(x, shape)
        b = Slice(a, start, end)
        y = Softmax(b)
    }""")

    def requests(*cases):
        return [{"x": normal(24), "shape": shape, "start": [start], "end": [end]} for shape, start, end in cases]

    assert check(runtime, model, *requests(([4, 6], 1, 3), ([12, 2], 5, 99), ([1, 24], 1, 1))) == 1
    check(runtime, model, *requests(([-1, 6], 0, -1), ([3, -1], -2, 2**62), ([4, 6], 1, 3)))
    with pytest.raises(binding.InvalidInput, match="Reshape"):
        runtime.load(model).run(requests(([5, 5], 1, 2))[0])


def test_contents_that_are_computed_from_data_steer(runtime):
    model = parse("""(float[2, 3, 4] x, float[3] scores) => (float[?, ?, ?] y) {
        axis = ArgMax(scores)
        y = ReduceSum(x, axis)
    }""")
    check(runtime, model, *({"x": normal(2, 3, 4), "scores": np.eye(3, dtype=np.float32)[i]} for i in [0, 2, 0]))


def test_ranks_and_branches_on_sizes_choose_variants(runtime):
    model = parse("(float[] x) => (float[] y) { y = Softmax(x) }")
    assert check(runtime, model, *({"x": normal(*shape)} for shape in [[3], [2, 5], [7], [4, 4]])) == 2
    model = parse(
        """(float[n] x) => (float[?] y) {
            size = Size(x)
            is_short = Less(size, four)
            y = If<then_branch = short () => (float[?] a) { a = Concat<axis = 0>(x, x) },
                   else_branch = long () => (float[?] b) { b = Neg(x) }>(is_short)
        }""",
        four=np.array(4),
    )
    assert check(runtime, model, *({"x": normal(size)} for size in [1, 9, 3, 4])) == 2
    model = parse(
        "(float[t, 2, 3] x) => (float[t, 1, 2, 4] y) { y = RNN<hidden_size = 4>(x, w, r) }",
        w=normal(1, 4, 3),
        r=normal(1, 4, 4),
    )
    assert check(runtime, model, *({"x": normal(length, 2, 3)} for length in [1, 3, 300, 1])) == 0
    model = parse("(float[1, n, 1] x) => (float[1, n, 2] y) { y = DFT(x) }")
    assert check(runtime, model, *({"x": normal(1, length, 1)} for length in [2, 3, 2])) == 2


def test_variants_in_use_stay_and_idle_ones_go():
    runtime = binding.Runtime("reference")
    model = runtime.load(parse("(float[8] x, int64[2] s) => (float[?] y) { a = Mul(x, w) y = Pad(a, s) }", w=normal(8)))

    def compiled_for(cuts):
        before = runtime.stats().variants_compiled
        for cut in cuts:
            assert model.run({"x": normal(8), "s": [-(cut % 4), -(cut // 4)]})["y"].shape == (8 - cut % 4 - cut // 4,)
        return runtime.stats().variants_compiled - before

    assert compiled_for(range(20)) == 20
    assert compiled_for(range(20)) == 0
    assert compiled_for([19] * 4096 + [20]) == 1
    assert (compiled_for([19, 20]), compiled_for([0])) == (0, 1)


def test_a_branch_on_data_may_hold_a_region(runtime):
    model = parse(
        """(float[n, 4] x, bool flag) => (float[n, 4] y) {
            turned = Transpose(w)
            a = If<then_branch = yes () => (float[n, 4] p) { p = MatMul(x, turned) },
                   else_branch = no () => (float[n, 4] q) { q = ai.onnx.ml.Binarizer(x) }>(flag)
            y = Add(a, x)
        }""",
        w=normal(4, 4),
    )
    assert check(runtime, model, *({"x": normal(2, 4), "flag": flag} for flag in [True, False]), fallback="on") == 0


def test_a_loop_carries_growing_values_and_stops_on_data(runtime):
    model = parse(
        """(float[n, 64] x, int64 rounds, int64 last) => (float[n, 64] y, float[?] all, float[?, 64] trail) {
            y, all, trail = Loop<body = round (int64 i, bool on, float[n, 64] h, float[?] seen)
                    => (bool more, float[n, 64] next, float[?] longer, float[64] row) {
                mixed = MatMul(h, w)
                next = Tanh(mixed)
                row = Gather(w, i)
                longer = Concat<axis = 0>(seen, row)
                more = Less(i, last)
            }>(rounds, yes, x, first)
        }""",
        w=normal(64, 64) / 8,
        first=normal(1),
        yes=np.array(True),
    )
    cases = [(2, 5, 9), (80, 9, 3), (1, 1, 9), (1, 0, 9)]
    check(runtime, model, *({"x": normal(n, 64), "rounds": rounds, "last": last} for n, rounds, last in cases))


def test_scan_follows_its_axes_and_directions(runtime):
    model = parse("""(float[2] h, float[2, t] x) => (float[2] y, float[2, t] trail) {
        y, trail = Scan<num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
                        scan_output_axes = [1], scan_output_directions = [1],
                        body = round (float[2] s, float[2] e) => (float[2] next, float[2] out) {
            next = Sub(e, s)
            out = Mul(next, h)
        }>(h, x)
    }""")
    assert check(runtime, model, *({"h": normal(2), "x": normal(2, length)} for length in [1, 5])) == 0


def test_a_bound_of_zero_from_data_needs_no_variant_of_its_own(runtime):
    model = parse("""(float[8] x, int64[1] first, int64[1] before) => (float[?] y) {
        end = Shape(x)
        rest = Slice(x, first, end)
        zeros = ConstantOfShape(before)
        y = Concat<axis = 0>(zeros, rest)
    }""")
    requests = [{"x": normal(8), "first": [a], "before": [b]} for a, b in [(0, 2), (3, 0), (0, 0), (1, 1), (8, 0)]]
    loaded, session, counts = runtime.load(model, fallback="off"), oracle(model), set()
    for request in requests:
        feeds = {name: np.asarray(value) for name, value in request.items()}
        assert_close(loaded.run(feeds), session.run(None, feeds))
        counts.add(runtime.stats().variants_compiled)
    assert len(counts) == 1


def test_sizes_that_depend_on_data_may_be_zero(runtime):
    model = parse("""(float[n, 3] x) => (int64[2, ?] where, float[?] y) {
        positive = Relu(x)
        where = NonZero(positive)
        rows = Transpose(where)
        picked = GatherND(x, rows)
        y = Sqrt(picked)
    }""")
    assert check(runtime, model, {"x": normal(5, 3)}, {"x": -np.ones((2, 3), np.float32)}) == 0


def cut_at_random(model, seed):
    """Sends some values through a sequence, which only ONNX Runtime has."""
    chance, nodes = np.random.default_rng(seed), []
    model.graph.initializer.append(numpy_helper.from_array(np.array(0), "cut_position"))
    for node in model.graph.node:
        nodes.append(node)
        if chance.random() < 0.2:
            name, node.output[0] = node.output[0], f"{node.output[0]}_before"
            nodes.append(helper.make_node("SequenceConstruct", [node.output[0]], [f"{name}_inside"]))
            nodes.append(helper.make_node("SequenceAt", [f"{name}_inside", "cut_position"], [name]))
    graph = model.graph
    cut = helper.make_graph(nodes, "cut", graph.input, graph.output, graph.initializer)
    return helper.make_model(cut, ir_version=model.ir_version, opset_imports=model.opset_import)


def test_random_graphs_may_be_cut_anywhere(runtime, device):
    for seed in range(int(os.environ.get("LANEWAY_RANDOM_GRAPHS", 4 if device == "cuda" else 60))):
        graph = random_graphs.RandomGraph(seed)
        model, feeds = graph.model(), graph.feeds()
        expected = run_oracle(model, feeds)
        loaded = runtime.load(cut_at_random(model, seed), precision="fp32", fallback="on")
        random_graphs.assert_close(loaded.run(feeds), expected, f"seed {seed}")


def test_a_region_finds_functions_and_external_data(runtime, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "local": 1]>
        model (float[n, 300] x) => (float[n, 300] y) { a = local.Through(x, w, small) y = Relu(a) }
        <domain: "local", opset_import: ["": 18]>
        Through (x, w, small) => (y) {
            sum = Sum(x, w, small)
            inside = SequenceConstruct(sum)
            y = ConcatFromSequence<axis = 0>(inside)
        }""")
    model.graph.initializer.extend(map(numpy_helper.from_array, [normal(300), normal(1)], ["w", "small"]))
    feeds = {"x": normal(2, 300)}
    expected = oracle(model).run(None, feeds)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert_close(runtime.load(tmp_path / "model.onnx", fallback="on").run(feeds), expected)


def test_many_threads_count_once_and_unloading_frees_all(device):
    runtime, session = binding.Runtime(device), oracle(AROUND_A_REGION)
    model = runtime.load(AROUND_A_REGION, precision="fp32", fallback="on")
    requests = [{"x": normal(1 + i % 3 * 40, 64)} for i in range(48)]
    model.warm(requests[0])
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.run, requests))
    given = np.empty((1, 64), np.float32)
    futures = [model.submit(requests[0], y=given)] + [model.submit(request) for request in requests[1:]]
    assert runtime.stats().models == 1
    del model
    gc.collect()
    for request, result, future in zip(requests, results, futures, strict=True):
        assert_close(result, session.run(None, request))
        assert_close(future.get(), session.run(None, request))
    np.testing.assert_allclose(given, results[0]["y"], rtol=1e-4, atol=1e-4)
    stats = runtime.stats()
    assert (stats.succeeded, stats.failed, stats.queued, stats.running) == (96, 0, 0, 0)
    assert (stats.models, stats.weight_bytes, stats.tensor_bytes) == (0, 0, 0)


def test_the_command_line_explains_the_stages(cli, tmp_path):
    onnx.save(AROUND_A_REGION, path := tmp_path / "model.onnx")
    shown = subprocess.run([cli, "inspect", path], capture_output=True, text=True, check=True).stdout
    stages = [line.split(",")[0] for line in shown.splitlines() if line.startswith("Stage ")]
    assert stages == ["Stage 1: the engine", "Stage 2: ONNX Runtime", "Stage 3: the engine"]
    assert "fall back to ONNX Runtime: ai.onnx.ml.Binarizer, ai.onnx.ml.LabelEncoder" in shown
    np.save(tmp_path / "x.npy", normal(1, 64))
    run = [cli, "run", path, "--device", "reference", "--input", "x=x.npy", "--output-dir", "."]
    for flags, setting, is_off in [([], "on", False), (["--no-fallback"], "on", True), ([], "off", True)]:
        environment = {**os.environ, "LANEWAY_FALLBACK": setting}
        done = subprocess.run(run + flags, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert (done.returncode != 0, "is off" in done.stderr) == (is_off, is_off)
    subprocess.run([cli, "plan", path, "--dim", "n=1", "--json", tmp_path / "plan.json"], check=True)
    assert json.loads((tmp_path / "plan.json").read_text())["minimum"]["weight_bytes"] > 0
