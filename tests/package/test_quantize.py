"""laneway.quantize and its command. ONNX Runtime judges the files."""

import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import laneway

WIDTH = 64


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def save(path, graph, opset=17, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, path)
    return path


def save_chain(path, middle=None, outputs=f"float[n, {WIDTH}] y", tail=""):
    weights = {name: normal(WIDTH, WIDTH, seed=seed) / 8 for seed, name in enumerate(("u", "v", "w"))}
    body = f"""a = MatMul(x, u) {middle or "b = Gemm<transB = 1>(a, v)"} y = MatMul(b, w) {tail}"""
    return save(path, f"(float[n, {WIDTH}] x) => ({outputs}) {{ {body} }}", **weights)


def rows(count=16, seed=0):
    return [{"x": normal(4 + i % 3, WIDTH, seed=1000 * seed + i)} for i in range(count)]


def quantize(model, samples, device="reference", **options):
    return laneway.quantize(
        model, samples, output=model.with_name("fast.onnx"), device=device, progress=False, **options
    )


def widths(report):
    return {name: width for name, width, _ in report.layers}


def steps_of(report):
    command = [sys.executable, "-m", "laneway", "inspect", report.output]
    return re.findall(r"^ +\d+  .*", subprocess.run(command, check=True, capture_output=True, text=True).stdout, re.M)


def worst_error(report, original, samples):
    options = onnxruntime.SessionOptions()
    # Its fused int8 kernels saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    onnx.checker.check_model(report.output, full_check=True)
    wide, narrow = (onnxruntime.InferenceSession(path, options) for path in (original, report.output))
    pairs = [(wide.run(None, feeds)[0], narrow.run(None, feeds)[0]) for feeds in samples]
    return max(np.linalg.norm(wanted - got) / np.linalg.norm(wanted) for wanted, got in pairs)


@pytest.mark.parametrize(("tolerance", "kinds"), [(0.05, {"int8"}), (0.018, {"int8", "fp16"}), (0.002, {"fp16"})])
def test_the_tolerance_decides_and_holds_on_other_inputs(tmp_path, tolerance, kinds):
    model = save_chain(tmp_path / "m.onnx")
    report = quantize(model, rows(32), tolerance=tolerance)
    assert set(widths(report).values()) == kinds
    assert 0 < report.error <= tolerance
    assert worst_error(report, model, rows(seed=1)) <= 1.2 * tolerance
    assert report.speed_up > 1
    assert report.output.stat().st_size < 0.6 * model.stat().st_size
    facts = {entry.key: entry.value for entry in onnx.load(report.output).metadata_props}
    assert (float(facts["laneway.quantize.tolerance"]), float(facts["laneway.quantize.error"])) == (
        tolerance,
        report.error,
    )


def test_a_shortcut_waits_for_its_sum_in_bytes(tmp_path):
    body = "s = Conv(x, u) a = Conv(x, v) r = Relu(a) b = Conv(r, w) y = Add(b, s)"
    filters = {name: normal(32, 32, 1, 1, seed=seed) / 6 for seed, name in enumerate("uvw")}
    model = save(tmp_path / "m.onnx", f"(float[n, 32, 9, 9] x) => (float[n, 32, 9, 9] y) {{ {body} }}", **filters)
    samples = [{"x": normal(1, 32, 9, 9, seed=seed)} for seed in range(16)]
    report = quantize(model, samples, tolerance=0.05)
    assert worst_error(report, model, samples) <= 0.05
    products = [line for line in steps_of(report) if " matmul " in line or " conv " in line]
    assert sorted(line.endswith("round add cast}") for line in products) == [False, True, True]


def test_a_layer_with_planted_outliers_stays_wide_and_the_rest_narrow(tmp_path):
    # One row is a million times the others. No channel holds it, so smoothing cannot help.
    middle = """k = Constant<value = float[4, 1] {1e6, 1, 1, 1}>() loud = Mul(a, k)
        planted = MatMul(loud, v) b = Div(planted, k)"""
    samples = [{"x": normal(4, WIDTH, seed=i)} for i in range(16)]
    report = quantize(save_chain(tmp_path / "m.onnx", middle), samples, tolerance=0.04)
    assert widths(report) == {"a": "int8", "planted": "float32", "y": "int8"}
    assert "too much for fp16" in str(report)


def test_outlying_channels_move_into_the_weights(tmp_path):
    loud = np.where(np.arange(WIDTH) % 16 == 0, 100, 1).astype(np.float32)
    graph = f"(float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ a = Mul(x, loud) y = MatMul(a, w) }}"
    model = save(tmp_path / "m.onnx", graph, loud=loud, w=normal(WIDTH, WIDTH) / loud[:, None])
    report = quantize(model, rows(), tolerance=0.03)
    assert widths(report) == {"y": "int8"}
    assert worst_error(report, model, rows(seed=1)) < 0.03


def test_convolutions_of_an_old_opset_pass_bytes_through_sums_and_pools(tmp_path):
    graph = """(float[n, 3, 8, 8] x, float[16] bias) => (float[n, 16, 4, 4] y) {
        stem = Conv<pads = [1, 1, 1, 1]>(x, first, bias) r = Relu(stem)
        pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        inner = Conv<pads = [1, 1, 1, 1]>(pooled, w) sum = Add(inner, pooled)
        joined = Concat<axis = 1>(sum, sum) y = Conv(joined, last) }"""
    weights = {
        "first": normal(16, 3, 3, 3),
        "bias": normal(16),
        "w": normal(16, 16, 3, 3) / 12,
        "last": normal(16, 32, 1, 1),
    }
    model, samples = (
        save(tmp_path / "m.onnx", graph, opset=11, **weights),
        [{"x": normal(1, 3, 8, 8, seed=i)} for i in range(12)],
    )
    report = quantize(model, samples, tolerance=0.05)
    assert widths(report) == {"stem": "fp16", "inner": "int8", "y": "int8"}
    assert worst_error(report, model, samples) < 0.05
    _, stem, pool, inner, joined, _ = steps_of(report)[:6]
    assert stem.endswith("round add cast}") and inner.endswith("round add cast}")
    assert " uint8 " in pool and " uint8 " in joined and "div" not in pool + joined


@pytest.mark.parametrize("searched_on", ["reference", "cpu"])
def test_fp8_takes_a_layer_whose_range_int8_lacks(tmp_path, searched_on):
    middle = """k = Constant<value = float[4, 1] {300, 1, 1, 1}>() m = Mul(a, k) loud = Relu(m)
        planted = MatMul(loud, v) b = Div(planted, k)"""
    model, samples = save_chain(tmp_path / "m.onnx", middle), [{"x": normal(4, WIDTH, seed=i)} for i in range(24)]
    report = quantize(model, samples[:16], searched_on, tolerance=0.08)
    assert widths(report) == {"a": "int8", "planted": "fp8", "y": "int8"}
    assert worst_error(report, model, samples[16:]) < 0.08
    assert [step.split()[2] for step in steps_of(report) if " matmul " in step] == ["uint8", "float8_e4m3fn", "uint8"]
    # Its optimiser keeps the Relu, though its int8 kernels may saturate.
    wanted, got = (onnxruntime.InferenceSession(path).run(None, samples[-1])[0] for path in (model, report.output))
    assert np.linalg.norm(got - wanted) < 0.3 * np.linalg.norm(wanted)


@pytest.mark.parametrize(("bias", "searched_on"), [("", "reference"), (", bias", "cpu")])
def test_a_convolution_s_bias_makes_up_for_its_rounded_weights(tmp_path, bias, searched_on):
    # The input's mean is far from 0, and one large weight in each channel makes the others coarse.
    weights = normal(32, 16, 3, 3)
    weights[:, 0, 0, 0] = 100
    graph = f"""(float[n, 32, 3, 3] x) => (float[n, 32, 3, 3] y) {{
        y = Conv<pads = [1, 1, 1, 1], group = 2>(x, w{bias}) }}"""
    model = save(tmp_path / "m.onnx", graph, w=weights, bias=normal(32))
    samples = [{"x": 4 + normal(16, 32, 3, 3, seed=i)} for i in range(13)]
    unseen = samples.pop()
    report = quantize(model, samples, searched_on, tolerance=0.1)
    assert widths(report) == {"y": "int8"}
    wanted, got = (laneway.load(path, device="reference").run(unseen)["y"] for path in (model, report.output))
    # Without the correction it is 5.8.
    assert np.sqrt(np.square((got - wanted).mean((0, 2, 3))).mean()) < 0.5


def test_attention_stays_one_kernel(tmp_path):
    graph = f"""(float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
        q = MatMul(x, u) k = MatMul(x, v) t = Transpose(k)
        scores = MatMul(q, t) p = Softmax(scores) y = MatMul(p, k) }}"""
    report = quantize(
        save(tmp_path / "m.onnx", graph, u=normal(WIDTH, WIDTH) / 64, v=normal(WIDTH, WIDTH, seed=1) / 8),
        rows(),
        tolerance=0.1,
    )
    assert widths(report) == {"q": "int8", "k": "int8", "scores": "fp16"}
    assert any(" attention " in step for step in steps_of(report))


def test_discrete_outputs_and_a_metric_of_ones_own(tmp_path):
    model = save_chain(tmp_path / "m.onnx", outputs="int64[n] label", tail="label = ArgMax<axis = 1, keepdims = 0>(y)")
    samples = [{"x": normal(40, WIDTH, seed=i)} for i in range(12)]
    strict, loose = (quantize(model, samples, agreement=share) for share in (1, 0.8))
    assert (strict.agreement, "int8" in widths(strict).values()) == (1, False)
    assert (loose.agreement >= 0.8, set(widths(loose).values())) == (True, {"int8"})
    own = quantize(
        model, iter(samples), tolerance=0.5, metric=lambda wanted, got: np.mean(wanted["label"] != got["label"])
    )
    assert (own.agreement, set(widths(own).values())) == (None, {"int8"})


def test_held_out_samples_do_not_set_the_ranges(tmp_path):
    model, seen = save_chain(tmp_path / "m.onnx"), []
    quantize(model, rows(), tolerance=1, metric=lambda wanted, _: seen.append(wanted["y"].tobytes()) or 0)
    assert len(set(seen)) == 16
    assert [seen.count(one) for one in seen[-4:]] == [1] * 4


def test_the_command_writes_a_file_only_if_something_fits(tmp_path):
    model, folder, output = save_chain(tmp_path / "m.onnx"), tmp_path / "samples", tmp_path / "fast.onnx"
    folder.mkdir()
    for i, feeds in enumerate(rows(8)):
        np.savez_compressed(folder / f"{i}.npz", **feeds)
    (folder / "._0.npz").write_bytes(b"resource fork")
    output.write_bytes(b"earlier")

    def run(tolerance):
        words = ["quantize", model, "--samples", folder, "--output", output, "--tolerance", tolerance]
        return subprocess.run([sys.executable, "-m", "laneway", *words], capture_output=True, text=True)

    refused = run("1e-7")
    assert (refused.returncode, "nothing below float32" in refused.stdout, output.read_bytes()) == (1, True, b"earlier")
    done = run("5%")
    assert (done.returncode, "3 int8" in done.stdout, "sensitivities" in done.stderr) == (0, True, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fast.onnx", "m.onnx", "samples"]


def test_wrong_samples_and_outputs_name_the_file_and_the_cause(tmp_path):
    model, folder = save_chain(tmp_path / "m.onnx"), tmp_path / "samples"
    folder.mkdir()
    for i, feeds in enumerate(rows(7)):
        np.savez(folder / f"{i}.npz", **feeds)
    with pytest.raises(laneway.InvalidInputError, match=r"has 7 \.npz files; at least 8"):
        quantize(model, folder)
    with pytest.raises(laneway.InvalidInputError, match="of which 1 differ"):
        quantize(model, rows(1) * 9)
    for arrays, cause in [({"x": normal(2, 3)}, "expected float32"), ({"arr_0": normal(2, WIDTH)}, "arr_0")]:
        np.savez(folder / "odd.npz", **arrays)
        with pytest.raises(laneway.InvalidInputError, match=rf"odd\.npz: .*{cause}"):
            quantize(model, folder)
    (folder / "odd.npz").write_text("x = 1")
    with pytest.raises(laneway.FileError, match=r"odd\.npz is not as numpy\.savez"):
        quantize(model, folder)
    (tmp_path / "fast.onnx").symlink_to(model)
    with pytest.raises(laneway.InvalidArgumentError, match="is the model itself"):
        quantize(model, rows())


@pytest.mark.parametrize("device", ["mock", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_with_a_gpu_the_speed_is_measured(tmp_path, monkeypatch, device):
    from laneway._quantizer import timing

    if device == "mock":
        monkeypatch.setattr(laneway.Runtime, "device", "cuda:0")
    monkeypatch.setattr(timing, "_SECONDS", 0.05)
    output = tmp_path / "fast.onnx"
    chosen = "reference" if device == "mock" else device
    report = laneway.quantize(save_chain(tmp_path / "m.onnx"), rows(), output=output, tolerance=0.05, device=chosen)
    assert ("samples a request" in str(report), output.exists()) == (True, True) or "times the speed" in str(report)
    assert output.exists() == (report.speed_up > 1)
