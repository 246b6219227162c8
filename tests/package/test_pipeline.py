"""Whole pipelines, against the same program in OpenCV, NumPy and ONNX Runtime."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import vision_models as vision
from small_models import NEGATE, SCORER, check, request, wait_until
from vision_models import frame

import laneway
from bench import usual_program as usual
from laneway import steps
from laneway.pipelines import detect_and_classify

MIB = 1 << 20
ENGINES = ["reference", pytest.param("cuda", marks=pytest.mark.gpu)]
SIZES = [(135, 240), (200, 90), (48, 64), (31, 33)]


def session(model):
    loaded = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return lambda pixels: loaded.run(None, {loaded.get_inputs()[0].name: pixels})


def oracle(kind="yolov8", **options):
    sessions = session(vision.detector(kind)), session(vision.classifier())
    return usual.Program(*sessions, vision.DETECTOR_SIZE, vision.CLASSIFIER_SIZE, kind, **options)


def ready_made(runtime, kind="yolov8", classifier=None, **options):
    models = vision.detector(kind), classifier or vision.classifier()
    return detect_and_classify(*(runtime.load(model, precision="fp32") for model in models), kind=kind, **options)


def assert_agree(outputs, expected, least=2):
    assert outputs["count"] == len(expected["boxes"]) >= least
    np.testing.assert_allclose(outputs["boxes"], expected["boxes"], atol=1e-3)
    for name in ("classes", "labels"):
        np.testing.assert_array_equal(outputs[name], expected[name], strict=True)
    # Pixels may be a level apart.
    for name in ("scores", "label_scores"):
        np.testing.assert_allclose(outputs[name], expected[name], atol=5e-3)


def objects_of(padded):
    return {name: array if name == "count" else array[: padded["count"]] for name, array in padded.items()}


@pytest.fixture(scope="module")
def pipeline(any_device):
    return ready_made(laneway.default_runtime(any_device))


@pytest.fixture(scope="module")
def program():
    return oracle()


@pytest.mark.parametrize(
    ("kind", "usual_options"), [("yolov5", {}), ("detr", {"score_threshold": 0.9, "iou_threshold": 1})]
)
def test_other_detectors_agree(any_device, kind, usual_options):
    pipeline, program = ready_made(laneway.default_runtime(any_device), kind), oracle(kind, **usual_options)
    for seed, size in enumerate(SIZES[:2]):
        assert_agree(pipeline.run({"frame": frame(seed, *size)}), program(frame(seed, *size)))


def test_frames_of_any_size_agree_by_run_submit_and_map(pipeline, program):
    frames = [frame(seed, *size) for seed, size in enumerate(SIZES * 2)]
    expected = [program(pixels) for pixels in frames]
    assert len({int(label) for outputs in expected for label in outputs["labels"][:, 0]}) > 2
    assert_agree(pipeline.run({"frame": frames[0]}), expected[0])
    assert_agree(pipeline.submit({"frame": frames[1]}).result(), expected[1])
    for outputs, wanted in zip(pipeline.map({"frame": pixels} for pixels in frames), expected, strict=True):
        assert_agree(outputs, wanted)


def test_grey_four_channel_and_strided_frames(pipeline, program):
    colour = frame(0)
    for pixels in colour.max(2), colour.max(2, keepdims=True), np.dstack([colour, colour[..., 0]]), colour[::-1, 9:]:
        outputs, expected = pipeline.run({"frame": pixels}), program(np.ascontiguousarray(pixels))
        assert_agree(outputs, expected)


def test_no_detections_give_empty_lists(pipeline, program):
    outputs = pipeline.run({"frame": frame(0, patches=0)})
    assert_agree(outputs, program(frame(0, patches=0)), least=0)
    assert [array.shape for array in outputs.values()] == [(0, 4), (0,), (0,), (0, 1), (0, 1), ()]


def test_bgr_frames_and_the_best_few_of_many(any_device, program):
    pipeline = ready_made(laneway.default_runtime(any_device), channels="bgr", max_detections=5, top_k=3)
    expected = program(frame(3, patches=20))
    assert len(expected["boxes"]) > 5
    outputs = pipeline.run({"frame": frame(3, patches=20)[..., ::-1]})
    assert outputs["labels"].shape == (5, 3)
    outputs |= {name: outputs[name][:, :1] for name in ("labels", "label_scores")}
    assert_agree(outputs, {name: array[:5] for name, array in expected.items()})


def test_a_box_in_the_padding_has_no_area(any_device):
    pipeline = ready_made(laneway.default_runtime(any_device), score_threshold=0.05)
    outputs = pipeline.run({"frame": frame(0, 20, 200)})
    assert_agree(outputs, oracle(score_threshold=0.05)(frame(0, 20, 200)))
    assert (outputs["boxes"][:, 1] == outputs["boxes"][:, 3]).any()


IN_SEGMENTS = """classifier (float[batch, 3, 40, 36] x) => (float[batch, 7] y) {
    means = AveragePool<kernel_shape = [10, 9], strides = [10, 9]>(x)
    features = Flatten(means)
    logits = MatMul(features, weights)
    total = ReduceSum<keepdims = 0>(logits)
    is_number = Equal(total, total)
    y = If(is_number) <then_branch = a () => (float[batch, 7] r) { r = Identity(logits) },
                       else_branch = b () => (float[batch, 7] s) { s = Neg(logits) }>
}"""


@pytest.mark.parametrize("form", ["a batch of one", "in stages"])
def test_other_forms_of_classifier(any_device, program, form):
    weights = np.random.default_rng(1).normal(0, 0.15, (48, vision.LABELS))
    classifier = vision.classifier(1) if form == "a batch of one" else vision.build(IN_SEGMENTS, weights=weights)
    pipeline = ready_made(laneway.default_runtime(any_device), classifier=classifier)
    for pixels in frame(0), frame(0, patches=0):
        assert_agree(pipeline.run({"frame": pixels}), program(pixels), least=0)
        assert_agree(pipeline.submit({"frame": pixels}).result(), program(pixels), least=0)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.zeros((9, 9, 3), np.float32), r"expected uint8 \[height, width, channels\], got float32 \[9, 9, 3\]"),
        (np.zeros((3, 9, 9), np.uint8), r"with 1, 3 or 4 channels, got uint8 \[3, 9, 9\]; put the channels last"),
        (np.zeros((1, 9, 9, 3), np.uint8), "expected one image"),
        (np.zeros((9, 9, 2), np.uint8), "1, 3 or 4 channels"),
        (np.zeros((0, 9, 3), np.uint8), "not empty"),
    ],
)
def test_a_wrong_frame_says_what_was_expected(pipeline, program, pixels, message):
    with pytest.raises(laneway.InvalidInputError, match=message):
        pipeline.submit({"frame": pixels})
    assert_agree(pipeline.run({"frame": frame(0)}), program(frame(0)))


def test_outputs_that_are_allocated_beforehand_have_room_for_the_most(pipeline, program):
    pipeline.warm({"frame": (135, 240)}, callers=1)
    outputs = pipeline.run({"frame": frame(0)}, output_memory="device")
    assert outputs["boxes"].shape == (100, 4)
    assert_agree(objects_of({name: tensor.numpy() for name, tensor in outputs.items()}), program(frame(0)))
    with pytest.raises(laneway.InvalidInputError, match=r'output "boxes": expected float32 \[\d+, 4\]'):
        pipeline.run({"frame": frame(0)}, out={"boxes": np.empty((1, 4), np.float32)})


@pytest.mark.gpu
def test_on_torchs_streams_and_in_its_graph(program):
    torch = pytest.importorskip("torch")
    pipeline = ready_made(laneway.Runtime("cuda", graphs="load"), max_detections=23)
    streams, frames = [torch.cuda.Stream() for _ in range(3)], [frame(seed) for seed in range(9)]
    started = []
    for pixels, stream in zip(frames, streams * 3, strict=True):
        with torch.cuda.stream(stream):
            started.append(pipeline.run({"frame": torch.from_numpy(pixels).cuda()}, stream=stream))
    started.append(pipeline.run({"frame": frames[0]}, stream=streams[0], output_memory="device"))
    for outputs, pixels in zip(started, [*frames, frames[0]], strict=True):
        outputs.wait()
        assert_agree(objects_of({name: tensor.numpy() for name, tensor in outputs.items()}), program(pixels))

    given, graph = torch.from_numpy(frames[0]).cuda(), torch.cuda.CUDAGraph()
    assert_agree(pipeline.run({"frame": given}), program(frames[0]))
    with torch.cuda.graph(graph):
        outputs = pipeline.run({"frame": given}, stream=torch.cuda.current_stream(), out=started[0])
    given.copy_(torch.from_numpy(frames[1]))
    graph.replay()
    torch.cuda.synchronize()
    assert_agree(objects_of({name: tensor.numpy() for name, tensor in outputs.items()}), program(frames[1]))


@pytest.mark.parametrize("device", ENGINES)
def test_frames_of_different_sizes_share_the_models_batches(device, program):
    """A function holds the requests back until all have come. Steps over images never merge, so only a model can."""
    runtime, crowd = laneway.Runtime(device, max_lanes=1), threading.Barrier(8)
    detector = runtime.load(vision.detector(), precision="fp32", priority="low")
    classifier = runtime.load(vision.classifier(), precision="fp32", priority="low")
    # It gives the steps its priority, so that requests gather at the other models.
    urgent = runtime.load(vision.classifier(), precision="fp32", priority="high", max_batch=1)

    def together(array):
        crowd.wait(60)
        return array

    def merged_requests(outputs, inputs):
        outputs["z"] = steps.model(urgent, steps.normalize(steps.resize(image, vision.CLASSIFIER_SIZE)[0]))[0]
        pipeline, before = laneway.Pipeline(outputs), sum(runtime.stats()["batch_sizes"][1:])
        for _ in range(20):
            list(pipeline.map(inputs | {"frame": frame(0, *size)} for size in SIZES * 2))
            if merged := sum(runtime.stats()["batch_sizes"][1:]) - before:
                return merged
        return 0

    (image,) = steps.function(together, steps.image("frame"), dtypes=[np.uint8])
    pixels = steps.normalize(steps.letterbox(image, vision.DETECTOR_SIZE)[0])
    assert merged_requests({"y": steps.model(detector, pixels)[0]}, {}) > 0
    crops = steps.crop(image, steps.input("boxes", np.float32, (None, 4)), vision.CLASSIFIER_SIZE)
    assert merged_requests({"y": steps.model(classifier, steps.normalize(crops))[0]}, {"boxes": [[0, 0, 9, 9]] * 5}) > 0


@pytest.mark.parametrize("device", ENGINES)
@pytest.mark.parametrize("room", [4 * MIB, 7 * MIB, 40 * MIB])
def test_many_threads_in_a_tight_budget(device, program, room):
    """The frame's own arena takes 4 MiB, and so would the frame if it stayed on the device."""
    runtime = laneway.Runtime(device, memory_budget="1GiB")
    pipeline, frames = ready_made(runtime), [frame(seed, 720, 1280) for seed in range(3)]
    budget = runtime.stats()["device_bytes"] + room
    runtime.set_memory_budget(budget)
    expected = [program(pixels) for pixels in frames]
    with ThreadPoolExecutor(12) as pool:
        for turn, outputs in enumerate(pool.map(lambda pixels: pipeline.run({"frame": pixels}), frames * 4)):
            assert_agree(outputs, expected[turn % 3])
    stats = runtime.stats()
    assert stats["tensor_bytes"] == 0
    assert stats["device_bytes"] <= budget


@pytest.mark.parametrize("device", ENGINES)
def test_what_is_held_goes_to_the_host_when_an_arena_needs_its_room(device):
    runtime = laneway.Runtime(device, memory_budget="1GiB")
    wide = """wide (float[1, n] x) => (float[1, 1] y) {
        repeated = Tile(x, times)
        sums = CumSum(repeated, one)
        y = ReduceMax<axes = [1]>(sums) }"""
    model, x = runtime.load(vision.build(wide, times=[1, 3], one=1)), steps.input("x", np.float32, (1, None))
    pipeline = laneway.Pipeline({"y": steps.model(model, x)[0], "z": steps.model(model, x)[0]})
    inputs = {"x": np.ones((1, MIB // 5), np.float32)}  # 0.8 MiB, and an arena of 3.2 MiB
    for room, fits in (4, True), (2, False), (4, True):
        stats = runtime.stats()
        runtime.set_memory_budget(stats["weight_bytes"] + stats["reserve_bytes"] + room * MIB)
        if fits:
            assert [outputs["y"] + outputs["z"] for outputs in pipeline.map([inputs] * 4)] == [6 * (MIB // 5)] * 4
        else:
            with pytest.raises(laneway.OutOfMemoryError, match="raise memory_budget"):
                pipeline.run(inputs)


def test_any_models_and_pipelines_can_be_chained(scorer):
    runtime = scorer.runtime
    x, ids = steps.input("x", np.float32, (None, 3)), steps.input("ids", np.int64, (None,))
    inner = laneway.Pipeline({"negated": steps.model(scorer, x, ids)[1]})
    y, negated = steps.model(scorer, *steps.model(inner, *steps.model(inner, x, ids), ids), ids)
    outer = laneway.Pipeline({"y": y, "negated": negated})
    del inner
    assert [info.name for info in outer.inputs] == ["x", "ids"]
    for rows in (1, 3000):
        check(outer.run(request(0, rows)), request(0, rows))
    with pytest.raises(laneway.InvalidInputError):
        outer.run(request(0) | {"ids": [0, 2]})

    with pytest.raises(laneway.InvalidArgumentError, match=r'input "x": expected float32 \[n\], got float32 \[\?, 3\]'):
        steps.model(runtime.load(NEGATE), x)
    with pytest.raises(laneway.InvalidArgumentError, match="expected 2 inputs, got 1"):
        steps.model(scorer, x)
    with pytest.raises(laneway.InvalidArgumentError, match="another runtime"):
        laneway.Pipeline({"y": steps.model(laneway.Runtime("reference").load(SCORER), x, ids)[0]}, runtime=runtime)


def test_strings_and_sequences_pass_between_models(any_device):
    runtime = laneway.default_runtime(any_device)
    graphs = (
        'upper (string[n] x) => (string[n] y) { y = StringNormalizer<case_change_action = "UPPER", locale = "C">(x) }',
        "parse (string[n] x) => (seq(float[n]) y) { parsed = Cast<to = 1>(x)  y = SequenceConstruct(parsed, parsed) }",
        "join (seq(float[n]) x) => (float[2, n] y) { y = ConcatFromSequence<axis = 0, new_axis = 1>(x) }",
    )
    wires = [steps.input("text", str, (None,))]
    for graph in graphs:
        wires += steps.model(runtime.load(vision.build(graph)), wires[-1])
    pipeline = laneway.Pipeline({"upper": wires[1], "pair": wires[2], "best": steps.top_k(wires[3], 1)[1]})
    outputs = pipeline.run({"text": ["1e0", "3e1", "2"]})
    assert outputs["upper"].tolist() == ["1E0", "3E1", "2"]
    assert [item.tolist() for item in outputs["pair"]] == [[1, 30, 2]] * 2
    assert outputs["best"].tolist() == [[1], [1]]
    with pytest.raises(laneway.InvalidArgumentError, match="softmax: expected numbers or bool, got string"):
        steps.softmax(wires[1])


@pytest.mark.parametrize("on_device", [False, True])
def test_a_function_chooses_the_boxes(pipeline, program, on_device):
    kept = []

    def every_other(pixels, boxes):
        kept.append(pixels)
        return (boxes.numpy() if on_device else boxes)[::2]

    image = steps.image("frame")
    (boxes,) = steps.function(
        every_other, image, steps.model(pipeline, image)[0], dtypes=["float32"], on_device=on_device
    )
    chosen, pixels = laneway.Pipeline({"crops": steps.crop(image, boxes, 8)}), frame(0)
    expected = usual.crops_of(pixels, program(pixels)["boxes"][::2], (8, 8))
    np.testing.assert_allclose(chosen.run({"frame": pixels})["crops"], expected, atol=1)
    np.testing.assert_allclose(chosen.submit({"frame": pixels}).result()["crops"], expected, atol=1)
    pixels.fill(0)
    np.testing.assert_array_equal(kept[0].numpy() if on_device else kept[0], frame(0))
    np.testing.assert_allclose(
        chosen.run({"frame": frame(0)}, output_memory="device")["crops"].numpy(), expected, atol=1
    )


@pytest.mark.gpu
def test_a_function_in_torch():
    torch = pytest.importorskip("torch")
    negate = laneway.Runtime("cuda", graphs="load").load(NEGATE)

    def late_double(x):
        torch.cuda._sleep(50_000_000)
        return torch.from_dlpack(x) * 2

    x = steps.model(negate, steps.input("x", np.float32, (None,)))
    (y,) = steps.model(negate, *steps.function(late_double, *x, dtypes=[np.float32], on_device=True))
    requests = [{"x": np.full(size, size, np.float32)} for size in (3, 1 << 18) * 2]
    for outputs, inputs in zip(laneway.Pipeline({"y": y}).map(requests), requests, strict=True):
        np.testing.assert_array_equal(outputs["y"], 2 * inputs["x"])


def of_function(function, runtime=None):
    (y,) = steps.function(function, steps.input("x", np.int64, ()), dtypes=[np.int64])
    return laneway.Pipeline({"y": y}, runtime=runtime or laneway.default_runtime("reference"))


def test_a_function_fails_only_its_own_request():
    def moody(x):
        return [lambda: 1 // int(x), lambda: x.astype(np.int32), lambda: (x, x), lambda: x.fill(0), lambda: 7][x]()

    pipeline = of_function(moody)
    messages = [
        "(?s)in moody.*ZeroDivisionError",
        "expected int64, got int32",
        "expected 1 outputs, got 2",
        "read-only",
    ]
    futures = [pipeline.submit({"x": x}) for x in range(5)]
    for future, message in zip(futures, messages, strict=False):
        with pytest.raises(laneway.InvalidInputError, match=message) as caught:
            future.result()
        assert str(caught.value).startswith('the function "moody": ')
    assert futures[4].result()["y"] == 7


def test_a_function_without_memory_does_not_blame_its_input():
    pipeline = of_function(lambda size: len(np.empty(size, np.uint8)))
    with pytest.raises(laneway.OutOfMemoryError, match="Unable to allocate"):
        pipeline.run({"x": 2**62})
    assert pipeline.run({"x": 3})["y"] == 3


def test_requests_wait_expire_and_outlive_the_pipeline():
    runtime, gate = laneway.Runtime("reference"), threading.Event()

    def held(x):
        gate.wait(60)
        return x

    pipeline, alive = of_function(held, runtime), weakref.ref(held)
    futures = [pipeline.submit({"x": x}) for x in range(34)]
    assert (runtime.stats()["running"], runtime.stats()["queued"]) == (32, 2)
    with pytest.raises(laneway.DeadlineExceededError):
        pipeline.run({"x": 0}, timeout=0.01)
    assert futures.pop().cancel()
    del pipeline, held
    gate.set()
    assert [future.result()["y"] for future in futures] == list(range(33))
    wait_until(lambda: gc.collect() >= 0 and alive() is None)


def test_the_process_exits_while_functions_are_queued():
    script = """if True:
        import time, laneway
        from laneway import steps
        (y,) = steps.function(lambda x: time.sleep(0.05) or x, steps.input("x", "int64", ()), dtypes=["int64"])
        (z,) = steps.function(lambda x: time.sleep(0.05) or x, y, dtypes=["int64"])
        pipeline = laneway.Pipeline({"z": z}, runtime=laneway.Runtime("reference"))
        futures = [pipeline.submit({"x": x}) for x in range(200)]"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
