"""Operators that draw random numbers: their distributions, their independence and their seeds."""

import binding
import numpy as np
import onnx
import pytest
from bursts import run_burst

COUNT = 20000
ZEROS = {"x": np.zeros((1, COUNT), np.float32)}
# Five standard errors of a correlation, or of a mean in deviations.
CHANCE = 5 / COUNT**0.5


def parse(body, outputs="float[n, m] y", inputs="float[n, m] x"):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 22]> g ({inputs}) => ({outputs}) {{ {body} }}')


def assert_independent(draws):
    correlations = np.corrcoef([draw.ravel() for draw in draws]) - np.eye(len(draws))
    assert np.abs(correlations).max() < CHANCE


@pytest.mark.parametrize("dtype", ["float", "double", "float16"])
@pytest.mark.parametrize("node", ["RandomNormalLike<{}>(x)", f"RandomNormal<{{}}, shape=[1, {COUNT}]>()"])
def test_normal_numbers(runtime, node, dtype):
    code = getattr(onnx.TensorProto, dtype.upper())
    model = parse("y = " + node.format(f"dtype={code}, mean=3.0, scale=2.0"), f"{dtype}[n, m] y")
    z = (runtime.load(model, seed=1).run(ZEROS)["y"].astype(np.float64).ravel() - 3) / 2
    moments = [np.mean(z**power) for power in (1, 2, 3, 4)]
    assert np.all(np.abs(np.subtract(moments, [0, 1, 0, 3])) < CHANCE * np.sqrt([1, 2, 15, 96]))
    assert_independent([z[:-1], z[1:]])


@pytest.mark.parametrize("node", ["RandomUniformLike<{}>(x)", f"RandomUniform<{{}}, shape=[1, {COUNT}]>()"])
def test_uniform_numbers(runtime, node):
    y = runtime.load(parse("y = " + node.format("low=-2.0, high=6.0")), seed=1).run(ZEROS)["y"]
    assert y.min() >= -2
    assert y.max() < 6
    np.testing.assert_allclose(np.histogram(y, 8, (-2, 6))[0] / COUNT, 1 / 8, atol=CHANCE / 3)


def test_bernoulli(runtime):
    chances = np.float32([0, 0.25, 1])[:, None].repeat(COUNT, 1)
    y = runtime.load(parse("y = Bernoulli(x)"), seed=1).run({"x": chances})["y"]
    assert set(np.unique(y)) == {0, 1}
    assert y[0].sum() == 0
    assert y[2].all()
    assert y[1].mean() == pytest.approx(0.25, abs=CHANCE / 2)


def test_multinomial(runtime):
    logits = np.float32([[0, np.log(3), -np.inf, np.log(4)], [900, np.nan, 900, -np.inf]])
    model = parse(f"y = Multinomial<sample_size={COUNT}>(x)", "int32[n, k] y")
    y = runtime.load(model, seed=1).run({"x": logits})["y"]
    shares = np.array([np.bincount(row, minlength=4) / COUNT for row in y])
    np.testing.assert_allclose(shares, [[1 / 8, 3 / 8, 0, 1 / 2], [1 / 2, 0, 1 / 2, 0]], atol=CHANCE / 2)
    assert not shares[~np.isfinite(logits)].any()


def test_dropout_in_training(runtime):
    body = "ratio = Constant<value=float {0.2}>() on = Constant<value=bool {1}>() y, kept = Dropout(x, ratio, on)"
    results = runtime.load(parse(body, "float[n, m] y, bool[n, m] kept"), seed=1).run({"x": ZEROS["x"] + 4})
    assert results["kept"].mean() == pytest.approx(0.8, abs=CHANCE / 2)
    np.testing.assert_allclose(results["y"], 5 * results["kept"], 1e-6)


def test_dropout_of_everything_is_an_error(runtime):
    model = parse("on = Constant<value=bool {1}>() y = Dropout(x, ratio, on)", inputs="float[n, m] x, float ratio")
    with pytest.raises(binding.InvalidInput, match="ratio must be at least 0 and below 1"):
        runtime.load(model).run(ZEROS | {"ratio": np.float32(1)})


TWO_NODES = parse("a = RandomNormalLike(x) b = RandomNormalLike(x)", "float[n, m] a, float[n, m] b")


def test_nodes_runs_and_loads_draw_apart(runtime):
    first, second = runtime.load(TWO_NODES), runtime.load(TWO_NODES)
    assert_independent([draw for model in (first, first, second) for draw in model.run(ZEROS).values()])


def test_requests_in_a_batch_draw_what_they_would_alone(runtime):
    together, _ = run_burst(runtime, runtime.load(TWO_NODES, seed=5), [ZEROS] * 5)
    assert_independent([result["a"] for result in together])
    model = runtime.load(TWO_NODES, seed=5)
    for result in together:
        np.testing.assert_allclose(result["a"], model.run(ZEROS)["a"], 1e-5)


def test_the_seed_of_a_model_fixes_all_its_runs(runtime):
    models = [runtime.load(TWO_NODES, seed=seed) for seed in (7, 7, 8)]
    first, again, other = ([model.run(ZEROS)["a"] for _ in range(2)] for model in models)
    np.testing.assert_array_equal(first, again)
    assert_independent(first + other)


def test_the_seed_of_a_node_fixes_its_runs(runtime):
    models = [runtime.load(parse(f"y = RandomUniformLike<seed={seed}>(x)")) for seed in (3.0, 3.0, 4.0)]
    first, again, other = ([model.run(ZEROS)["y"] for _ in range(2)] for model in models)
    np.testing.assert_array_equal(first, again)
    assert_independent(first + other)


@pytest.mark.parametrize("node", ["RandomNormalLike(x)", f"RandomNormal<shape=[1, {COUNT}], seed=2.0>()"])
def test_the_rounds_of_a_loop_draw_apart(runtime, node):
    body = f"step (int64 i, bool go) => (bool again, float[n, m] noise) {{ again = Identity(go) noise = {node} }}"
    model = parse(f'y = Loop<body = {body}>(rounds, "")', "float[r, n, m] y", "float[n, m] x, int64 rounds")
    loaded = runtime.load(model, seed=1)
    assert_independent([row for _ in range(2) for row in loaded.run(ZEROS | {"rounds": np.array(3)})["y"]])


def test_all_parts_of_a_model_see_the_same_draw(runtime):
    body = f"""noise = RandomUniform<shape=[1, {COUNT}], low=1.0, high=2.0>() before = Add(x, noise)
        places = NonZero(before) shape = Shape(places) one = Cast<to=1>(shape) count = ReduceMin(one)
        after = Mul(noise, count)"""
    results = runtime.load(parse(body, "float[n, m] before, float[n, m] after")).run(ZEROS)
    np.testing.assert_array_equal(results["after"], 2 * results["before"])
