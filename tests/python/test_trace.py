"""Trace files, their summaries, and NVTX ranges."""

import collections
import json
import os
import shutil
import subprocess
import sys
import time

import binding
import numpy as np
import onnx.parser
import pytest
from command_line import DEVICES, Command

MIB = 1 << 20
PARTS = ["copy in", "compute", "copy out"]
NEGATE = "g (float[n, k] x) => (float[n, k] y) { y = Neg(x) }"
COSTLY = "g (float[n, k] x) => (float[n, k] y) { a = Tanh(x) b = Erf(a) y = Exp(b) }"
PRODUCTS = "g (float[n, k, k] x) => (float[n, k, k] y) { a = MatMul(x, x) y = MatMul(a, x) }"
CORNER = """g (float[n, k] x) => (float[n, 1] y) <int64[1] zero = {0}, int64[1] one = {1}>
            { y = Slice(x, zero, one, one) }"""
DETERMINANT = "g (float[n, k, k] x) => (float[n] y) { a = Det(x) y = Neg(a) }"


def model_of(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')


def ones(*shape):
    return {"x": np.ones(shape, np.float32)}


def read_trace(path):
    """Checks what Perfetto's importer relies on. Gives the slices, each with its `device`, `track` and `end`."""
    events = json.loads(path.read_text())["traceEvents"]
    named = [event for event in events if event["ph"] == "M"]
    devices = {event["pid"]: event["args"]["name"] for event in named if event["name"] == "process_name"}
    tracks = {event["tid"]: event["args"]["name"] for event in named if event["name"] == "thread_name"}
    assert len(devices) + len(tracks) == len(named)

    slices, begun, stacks = [], {}, collections.defaultdict(list)
    for event in (event for event in events if event["ph"] != "M"):
        assert event["ts"] >= 0
        assert isinstance(event["name"], str)
        event["device"] = devices[event["pid"]]
        if event["ph"] == "X":
            event |= {"track": tracks[event["tid"]], "end": event["ts"] + event["dur"]}
            stack = stacks[event["tid"]]
            assert not stack or stack[-1]["ts"] <= event["ts"]
            while stack and stack[-1]["end"] <= event["ts"]:
                stack.pop()
            assert not stack or event["end"] <= stack[-1]["end"], "the slices of a track nest"
            stack.append(event)
            slices.append(event)
            continue
        key = (event["pid"], event["cat"], event["name"], event["id2"]["local"])
        if event["ph"] == "b":
            assert begun.setdefault(key, event) is event
        else:
            assert event["ph"] == "e"
            slices.append(begun.pop(key) | {"track": None, "end": event["ts"]})
    assert not begun
    assert all(one["ts"] <= one["end"] for one in slices)
    return slices


def of_kind(slices, kind):
    return [one for one in slices if one["cat"] == kind]


def parts_of(batch, slices):
    def is_inside(one):
        return one["track"].split()[:2] == batch["track"].split() and batch["ts"] <= one["ts"] < batch["end"]

    return [one for one in slices if one["cat"] in PARTS and is_inside(one)]


@pytest.fixture
def traced(tmp_path):
    def trace(graph, traffic, device="reference", load=None, **options):
        model = binding.Runtime(device, trace=tmp_path / "trace.json", **options).load(model_of(graph), **(load or {}))
        traffic(model)
        del model
        return read_trace(tmp_path / "trace.json")

    return trace


def in_turn(inputs, count, pause=0):
    def traffic(model):
        for _ in range(count):
            model.run(inputs)
            if pause:
                time.sleep(pause)

    return traffic


def at_once(inputs, count):
    def traffic(model):
        for future in [model.submit(inputs) for _ in range(count)]:
            future.get()

    return traffic


@pytest.fixture
def laneway(cli, tmp_path):
    return Command(cli, tmp_path)


@pytest.mark.parametrize("name", DEVICES)
def test_every_request_is_queued_and_computed_in_a_batch_on_a_lane(traced, name):
    slices = traced(PRODUCTS, at_once(ones(1, 48, 48), 40), name)
    batches = of_kind(slices, "batch")
    assert len(of_kind(slices, "queue")) == sum(batch["args"]["requests"] for batch in batches) == 40
    for batch in batches:
        # ONNX Runtime reads a lone request where it lies.
        expected = PARTS[1:] if name == "cpu" and batch["args"]["requests"] == 1 else PARTS
        assert [part["name"] for part in parts_of(batch, slices)] == expected
    (summary,) = of_kind(slices, "summary")
    assert summary["device"] == name.replace("cuda", "cuda:0")


@pytest.mark.gpu
def test_the_gpu_times_its_copies_and_compute(traced):
    def medians(graph, inputs):
        slices = traced(graph, in_turn(inputs, 20), "cuda")
        parts = [parts_of(batch, slices) for batch in of_kind(slices, "batch")]
        assert [[(part["name"], part["track"]) for part in own] for own in parts] == 20 * [
            [(name, "lane 1 on the GPU") for name in PARTS]
        ]
        assert {one["track"] for one in of_kind(slices, "stage")} == {"lane 1"}
        return np.median([[part["dur"] for part in own] for own in parts], axis=0)

    # Issuing work takes the host microseconds. No bus carries 1 TB/s, and no GPU does 1,000 TFLOP/s in TF32.
    copy_in, _, copy_out = medians(NEGATE, ones(1, 16 * MIB))
    assert min(copy_in, copy_out) > 64 * MIB / 1e6
    assert medians(PRODUCTS, ones(1, 4096, 4096))[1] > 4 * 4096**3 / 1e9


@pytest.mark.parametrize(
    ("limit", "advice", "graph", "traffic", "options"),
    [
        ("callers", "more threads", NEGATE, in_turn(ones(1, 4), 10, pause=0.01), {}),
        ("callers", "more threads", PRODUCTS, in_turn(ones(1, 160, 160), 4), {}),
        ("compute", "fp16", PRODUCTS, at_once(ones(1, 256, 256), 12), {"max_lanes": 1, "load": {"max_batch": 1}}),
        ("copies", "pinned", CORNER, in_turn(ones(1, 4 * MIB), 64), {}),
        ("fallback", "Det", DETERMINANT, in_turn(ones(1, 512, 512), 8), {"load": {"fallback": "on"}}),
    ],
)
def test_the_summary_names_the_main_limit(traced, limit, advice, graph, traffic, options):
    (summary,) = of_kind(traced(graph, traffic, **options), "summary")
    assert summary["args"]["limit"] == limit, summary
    assert advice in summary["args"]["advice"]


@pytest.mark.parametrize(
    ("sign", "traffic"),
    [
        ("split by the budget", in_turn(ones(8, MIB // 8), 3)),
        ("capped by the budget", at_once(ones(1, MIB // 16), 48)),
        ("wait for memory", at_once(ones(1, MIB // 2), 4)),
    ],
)
def test_the_summary_tells_when_the_budget_is_the_limit(traced, laneway, sign, traffic):
    onnx.save(model_of(COSTLY), laneway.folder / "costly.onnx")
    plan = laneway.json_of("plan", "costly.onnx", "--dim", "n=1", f"k={MIB // 2}")
    lanes = 2 if sign == "wait for memory" else 1
    slices = traced(COSTLY, traffic, memory_budget=plan["unsplit"]["bytes"], max_lanes=lanes)
    assert any(sign in (one["name"], one["args"].get("size")) for one in slices)
    assert of_kind(slices, "summary")[0]["args"]["limit"] == "budget"
    assert of_kind(traced(COSTLY, traffic, max_lanes=lanes), "summary")[0]["args"]["limit"] != "budget"


@pytest.mark.parametrize("name", DEVICES)
def test_bench_prints_a_summary_and_traces_each_count_of_threads(laneway, name):
    odd = 'a"b\\c\n{}\udcff.onnx'
    shutil.copy(laneway.folder / "text.onnx", laneway.folder / odd)
    words = ["bench", odd, "--device", name, "--threads", "1,2", "--seconds", "0.05", "--json", "report.json"]
    done = subprocess.run([laneway.program, *words, "--trace", "t.json"], cwd=laneway.folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(b" was busy ") == done.stdout.count(b"  main limit: ") == 2

    slices = read_trace(laneway.folder / "t.json")
    assert {batch["name"] for batch in of_kind(slices, "batch")} == {'a"b\\c\\x0a{}\ufffd.onnx'}
    results = json.loads((laneway.folder / "report.json").read_text())["results"]
    for result, summary in zip(results, of_kind(slices, "summary"), strict=True):
        diagnosis = result["diagnosis"]
        assert 0 < diagnosis["busy"] == summary["args"]["busy"]
        assert sum(diagnosis[use] for use in ["busy", "copies", "fallback", "host", "idle"]) == pytest.approx(1)


def test_a_file_that_cannot_be_written_is_refused_at_once(laneway, tmp_path):
    assert "a folder that exists" in laneway.error_of("bench", "text.onnx", "--trace", "out/trace.json")
    with pytest.raises(binding.FileError, match=r"cannot write the trace .*absent.*No such file"):
        binding.Runtime("reference", trace=tmp_path / "absent" / "trace.json")


def test_the_variable_traces_all_runtimes_until_the_process_exits(tmp_path):
    program = f"""
import ctypes, laneway, numpy, os
for device, trace in [("reference", None), ("cpu", None), ("cpu", "own.json")]:
    runtime = laneway.Runtime(device, trace=trace)
    runtime.load({model_of(NEGATE).SerializeToString()!r}).run({{"x": numpy.ones((1, 4), "float32")}})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime))
os.chdir("..")
"""
    environment = os.environ | {"LANEWAY_TRACE": "all.json", "LANEWAY_LOG": "notice"}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("main limit: ") == 3
    computed = {file: of_kind(read_trace(tmp_path / file), "compute") for file in ["all.json", "own.json"]}
    assert [one["device"] for one in computed["all.json"]] == ["reference", "cpu", "cpu"]
    assert [one["device"] for one in computed["own.json"]] == ["cpu"]


def test_nvtx_ranges_show_the_same(laneway, build_dir, device):
    listener = build_dir / "liblaneway_nvtx_listener.so"
    onnx.save(model_of(DETERMINANT), laneway.folder / "det.onnx")
    np.save(laneway.folder / "x.npy", np.ones((1, 2, 2), np.float32))
    words = ["run", "det.onnx", "--device", device, "--input", "x=x.npy", "--output-dir", "out"]
    printed = laneway(*words, NVTX_INJECTION64_PATH=str(listener)).stderr
    calls = [line.split("\t")[1:] for line in printed.splitlines() if line.startswith("nvtx\t")]

    stack, started, ranges = [], set(), []
    for call, _, number, label in calls:
        if call in ("push", "start"):
            ranges.append((len(stack), label.split(":")[0]))
        if call == "push":
            stack.append(label)
        elif call == "pop":
            stack.pop()
        elif call != "domain":
            started ^= {number}
    assert (stack, started) == ([], set())
    assert "Laneway" in [label for call, _, _, label in calls if call == "domain"]
    outer = [(0, "queue"), (0, "batch of 1"), (1, "fallback"), (1, "queue"), (1, "batch of 1")]
    assert [one for one in ranges if one[1] != "stage"] == outer + [(2, part) for part in PARTS]
