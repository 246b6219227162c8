"""`laneway bench`, as a user calls it."""

import os
import re
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from command_line import DEVICES, WEIGHT, Command, save_text_model


def save_graph(path, graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
    onnx.save(model, path)


@pytest.fixture
def laneway(cli, tmp_path):
    return Command(cli, tmp_path)


@pytest.fixture
def bench(laneway):
    def call(*arguments, model="text.onnx", **keywords):
        return laneway.json_of("bench", model, "--seconds", "0.05", *arguments, **keywords)

    return call


@pytest.fixture
def ort_library():
    return os.environ["LANEWAY_ORT_LIBRARY"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--dim", "length=8"], 'no free dimension "length"; it has "batch", "sequence"'),
        (["--dim", "batch=1.5"], "whole number"),
        (["--dim", "batch=4", "--input", "input_ids=ids.npy"], "it is 2 in the file"),
        (["--threads", "1,0"], "--threads"),
        (["--seconds", "0"], "--seconds"),
        (["--device", "cuda:x"], "cuda:x"),
        (["--json", "out/report.json"], "a folder that exists"),
        (["--against", "absent.so"], "absent.so"),
        (["--against", "absent.so", "--precision", "fp16"], "--against-model"),
        (["--dim", "batch=4:2"], "the lower size first"),
        (["--dim", "batch=1:"], "whole number"),
        (["--dim", "batch=2:3", "--input", "input_ids=ids.npy"], "it is 2 in the file"),
        (["--requests", "0"], "--requests"),
        (["--warm-up", "-1"], "--warm-up"),
        (["--tolerance", "1"], "--tolerance"),
        (["--compare", "roughly"], "values, cosine or rows"),
        (["--profile", "--device", "cpu"], "a cuda or reference device"),
        (["--max-batch", "-1"], "max_batch"),
        (["--priority", "urgent"], "urgent"),
        (["--memory-budget", "0"], "--memory-budget"),
        (["--beside", "absent.onnx"], "absent.onnx: No such file"),
        (["text.onnx", "--against", "absent.so", "--against-model", "text.onnx"], "a single model"),
    ],
)
def test_bad_arguments_are_named(laneway, arguments, cause):
    assert cause in laneway.error_of("bench", "text.onnx", *arguments)


@pytest.mark.parametrize("name", DEVICES)
def test_bench_measures_each_thread_count(bench, name):
    report = bench("--device", name, "--threads", "3,1", "--dim", "batch=2", "--precision", "fp32")
    assert report["ok"]
    assert [input["shape"] for input in report["inputs"]] == [[2, 128], [2, 128]]
    assert report["oracle"]["separation"] > report["oracle"]["tolerance"] == 1e-4
    assert [(result["side"], result["threads"]) for result in report["results"]] == [("laneway", 1), ("laneway", 3)]
    for result in report["results"]:
        assert 0 < result["p50_ms"] <= result["p99_ms"]
        assert 0 < result["items_per_second"] <= 2 * result["requests"] / report["seconds"]
        assert 2 * result["threads"] <= result["checked"] <= result["requests"]
        assert (result["device_mib"] is not None) == (name == "cuda")


@pytest.mark.parametrize("name", ["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bench_reports_the_mean_batch_size(bench, name):
    def mean_batch_size(*arguments):
        return bench("--device", name, "--threads", "16", *arguments)["results"][0]["runtime"]["mean_batch_size"]

    assert 1 < mean_batch_size() <= 16
    assert mean_batch_size("--max-batch", "1") == pytest.approx(1)
    assert mean_batch_size("--deterministic") == pytest.approx(1)


@pytest.mark.parametrize("name", ["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bench_sends_random_shapes_to_several_models(laneway, tmp_path, name):
    save_text_model(tmp_path / "other.onnx", -WEIGHT)
    arguments = ["--dim", "batch=1:4", "sequence=1:9", "--requests", 40, "--threads", "1,3", "--watch-memory"]
    report = laneway.json_of("bench", "text.onnx", "other.onnx", *arguments, "--device", name, "--memory-budget", "64M")
    assert report["models"] == ["text.onnx", "other.onnx"]
    assert report["inputs"][0]["shape"] == [4, 9]
    alone, together = report["results"]
    assert 10 < alone["first_runs"]["shapes"] <= 40
    assert together["first_runs"] is None
    for result in (alone, together):
        assert (result["requests"], result["failed"]) == (40, 0)
        assert result["checked"] > 0
        assert 0 < result["runtime"]["peak_charged_mib"] <= 64
        assert (result["memory"] is not None) == (name == "cuda")
        if name == "cuda":
            assert max(mib for _, mib in result["memory"]["points"]) == result["device_mib"]


@pytest.mark.parametrize("name", ["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_profile_counts_each_step_for_one_request(bench, tmp_path, name):
    graph = "two (float[n, 32] x) => (float[n, 32] y) { hidden = MatMul(x, a)  y = MatMul(hidden, b) }"
    weights = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    save_graph(tmp_path / "two.onnx", graph, a=weights[0], b=weights[1])
    report = bench("--device", name, "--profile", "--dim", "n=4", "--threads", "1,2", model="two.onnx")
    alone, together = (result["profile"] for result in report["results"])
    assert alone["flops"] == 2 * (2 * 4 * 32 * 32)
    assert alone["bytes"] == 2 * 4 * (32 * 32 + 2 * 4 * 32)
    assert together["flops"] == pytest.approx(alone["flops"])
    (products,) = alone["steps"]
    assert "m=4 n=32 k=32" in products["work"]
    assert (len(products["names"]), products["launches"], products["batch"]) == (2, 2, 1)
    assert alone["microseconds"] == 2 * products["microseconds"] > 0


@pytest.mark.parametrize("name", ["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bench_takes_turns_at_files_for_a_model_in_parts(bench, laneway, tmp_path, name):
    graph = """above (float[9] x, float least) => (float[n] y) {
        keep = Greater(x, least)  kept = Compress(x, keep)  y = Neg(kept) }"""
    save_graph(tmp_path / "above.onnx", graph)
    for file, values in {"few": np.arange(9) - 4.5, "many": np.arange(9) + 0.25, "least": 0}.items():
        np.save(tmp_path / f"{file}.npy", np.float32(values))
    inputs = ["--input", "x=few.npy", "x=many.npy", "least=least.npy"]
    report = bench("--device", name, *inputs, "--compare", "rows", "--profile", "--threads", "2", model="above.onnx")
    assert report["oracle"]["separation"] == 1
    assert report["results"][0]["largest_error"] == 0
    assert report["results"][0]["profile"]["steps"]

    np.save(tmp_path / "longer.npy", np.ones((2, 4), np.int64))
    assert "need one shape" in laneway.error_of(
        "bench", "text.onnx", "--input", "input_ids=ids.npy", "input_ids=longer.npy"
    )


def test_bench_keeps_a_model_busy_beside_on_every_side(bench, tmp_path, ort_library):
    save_text_model(tmp_path / "other.onnx", -WEIGHT)
    beside = ["--beside", "other.onnx", "--beside-threads", "2", "--priority", "high"]
    report = bench("--device", "reference", *beside, "--against", ort_library, "--against-seconds", "0.1")
    assert report["beside"] == {"model": "other.onnx", "threads": 2}
    assert [result["beside"]["requests"] >= 4 for result in report["results"]] == [True] * 3
    assert min(result["seconds"] for result in report["results"][1:]) >= 0.1


def test_bench_compares_with_the_cpu_provider(bench, ort_library):
    report = bench("--device", "reference", "--threads", "2", "--against", ort_library, "--input", "input_ids=ids.npy")
    assert report["inputs"][1]["shape"] == [2, 3]
    assert report["ort_version"] in report["oracle"]["name"]
    ours, *others = report["results"]
    assert [other["side"] for other in others] == ["shared", "sessions"]
    for other in others:
        assert other["ratios"]["throughput"] == pytest.approx(ours["items_per_second"] / other["items_per_second"])
        assert other["ratios"]["p50"] == pytest.approx(ours["p50_ms"] / other["p50_ms"])


def test_bench_compares_fp16_only_with_fp16(bench, laneway, tmp_path, ort_library):
    save_text_model(tmp_path / "half.onnx", WEIGHT.astype(np.float16))
    against = ["--device", "reference", "--against", ort_library, "--against-model", "half.onnx", "--setups", "shared"]
    assert "equal precision" in laneway.error_of("bench", "text.onnx", *against)
    report = bench(*against, "--precision", "fp16")
    assert report["oracle"]["tolerance"] == 3e-2
    assert [result["largest_error"] > 1e-4 for result in report["results"]] == [True, True]


def test_bench_fails_on_wrong_outputs(bench, tmp_path, ort_library):
    save_text_model(tmp_path / "other.onnx", WEIGHT * 1.1)
    report = bench("--device", "reference", "--against", ort_library, "--against-model", "other.onnx", status=1)
    ours, shared, _ = report["results"]
    assert not report["ok"]
    assert ours["error"] is None
    assert 'output "hidden" of thread 0 is wrong' in shared["error"]
    assert shared["ratios"] is None


def test_the_way_to_compare_and_the_tolerance_can_be_chosen(bench, tmp_path, ort_library):
    save_text_model(tmp_path / "other.onnx", WEIGHT * 1.1)
    against = ["--device", "reference", "--against", ort_library, "--against-model", "other.onnx", "--setups", "shared"]
    assert 0.01 < bench(*against, "--tolerance", "0.2")["results"][1]["largest_error"] < 0.2
    assert bench(*against, "--compare", "cosine")["results"][1]["largest_error"] < 0.01


def test_bench_goes_on_after_a_side_fails(bench, tmp_path, ort_library, monkeypatch):
    monkeypatch.setenv("LANEWAY_FALLBACK", "off")
    save_text_model(tmp_path / "contrib.onnx", activation="Inverse", domain="com.microsoft")
    arguments = ["--device", "reference", "--threads", "1,2", "--dim", "sequence=8", "--against", ort_library]
    results = bench(*arguments, "--setups", "shared", model="contrib.onnx", status=1)["results"]
    assert ["Inverse" in (result["error"] or "") for result in results] == [True, True, False, False]
    assert [result["p50_ms"] is None for result in results] == [True, True, False, False]


def test_bench_says_what_to_do_where_the_model_refuses_the_inputs(bench, tmp_path):
    np.save(tmp_path / "ids.npy", np.array([[100]]))
    (result,) = bench("--device", "reference", "--input", "input_ids=ids.npy", status=1)["results"]
    assert result["error"].endswith("choose other inputs with --dim or --input")


def test_bench_checks_with_the_reference_device_where_there_is_no_ort(bench):
    report = bench("--device", "reference", LANEWAY_ORT_LIBRARY="absent.so")
    assert report["ok"]
    assert report["oracle"]["name"] == "the reference device"


@pytest.mark.gpu
@pytest.mark.skipif("LANEWAY_ORT_CUDA_LIBRARY" not in os.environ, reason="LANEWAY_ORT_CUDA_LIBRARY is not set")
def test_bench_compares_with_the_cuda_provider(bench):
    library = Path(os.environ["LANEWAY_ORT_CUDA_LIBRARY"]).absolute()
    report = bench("--device", "cuda", "--threads", "1,2", "--precision", "fp32", "--against", library)
    assert report["gpu"]["name"]
    assert [result["side"] for result in report["results"][::2]] == ["laneway", "shared", "sessions", "expert"]
    for result in report["results"][2:]:
        assert result["fallback"] is None
        assert result["ratios"]["throughput"] > 0


@pytest.mark.gpu
def test_the_profile_marks_a_step_that_is_far_from_the_limit(cli, tmp_path):
    save_graph(tmp_path / "tiny.onnx", "tiny (float[1, 4] x) => (float[1, 4] y) { [culprit] y = Neg(x) }")
    shown = Command(cli, tmp_path)("bench", "tiny.onnx", "--profile", "--threads", "1", "--seconds", "0.1").stdout
    assert re.search(r'slow, at 0\.0% of the card.s limit. It comes from Neg node "culprit"', shown)
