"""Each step by itself, against OpenCV and NumPy."""

import numpy as np
import pytest

import laneway
from bench import usual_program as usual
from laneway import steps

NAN, INF = float("nan"), float("inf")


@pytest.fixture(scope="module", params=["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def runtime(request):
    return laneway.default_runtime(request.param)


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def assert_within_a_level(actual, expected):
    assert actual.dtype == np.uint8
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).max(initial=0) <= 1


def test_frames_of_any_size_are_resized_as_by_opencv(runtime):
    frame, size = steps.image("frame"), (40, 50)
    wires = {"boxed": steps.letterbox(frame, size, fill=7)[0], "stretched": steps.resize(frame, size)[0]}
    pipeline = laneway.Pipeline(wires, runtime=runtime)
    # At 80 rows, these widths scale to a half.
    sizes = [(40, 50), (80, 100), (1080, 1920), (3001, 17), (1, 1), (1, 900), (7, 5), (80, 33), (80, 35), (48, 9)]
    for shape in [(*size, 3) for size in sizes] + [(61, 47), (61, 47, 1), (61, 47, 4)]:
        outputs, coloured = pipeline.run({"frame": noise(*shape)}), usual.in_colour(noise(*shape))
        assert_within_a_level(outputs["boxed"], usual.letterbox(coloured, size, 7)[0][None])
        assert_within_a_level(outputs["stretched"], usual.resize(coloured, size)[None])


def test_boxes_go_back_to_the_frame_and_are_clipped(runtime):
    frame, boxes = steps.image("frame"), steps.input("boxes", np.float32, (None, 4))
    fitted = {"boxed": steps.letterbox(frame, (40, 50)), "stretched": steps.resize(frame, (40, 50))}
    pipeline = laneway.Pipeline({name: steps.to_frame(boxes, fit[1]) for name, fit in fitted.items()}, runtime=runtime)
    outputs = pipeline.run({"frame": noise(100, 200), "boxes": [[10, 10, 20, 30], [-5, 0, 60, 40]]})
    np.testing.assert_allclose(outputs["boxed"], [[40, 12, 80, 92], [0, 0, 200, 100]], 1e-6)
    np.testing.assert_allclose(outputs["stretched"], [[40, 25, 80, 75], [0, 0, 200, 100]], 1e-6)


def test_crops_are_opencvs_and_never_empty(runtime):
    frame, boxes = steps.image("frame"), steps.input("boxes", np.float32, (None, 4))
    pipeline = laneway.Pipeline({"crops": steps.crop(frame, boxes, (24, 20))}, runtime=runtime)
    ordinary = [[0, 0, 1920, 1080], [1700.9, 900.2, 1911.7, 1003.9], [5, 6, 8, 8], [100, 100, 140, 148]]
    past_the_edge = [[-30, -9, 50, 40], [1900, 1000, 2500, 1500], [3000, 3000, 3100, 3100], [-50, -50, -20, -20]]
    without_area = [[10, 10, 10, 10], [10.2, 10, 10.8, 50], [60, 60, 20, 20], [-1e30, 3, 1e30, 9]]
    given = np.array(ordinary + past_the_edge + without_area, np.float32)
    for pixels in noise(1080, 1920, 3), noise(1080, 1920), noise(70, 90, 4):
        expected = usual.crops_of(usual.in_colour(pixels), given, (24, 20))
        assert_within_a_level(pipeline.run({"frame": pixels, "boxes": given})["crops"], expected)

    crops = pipeline.run({"frame": pixels, "boxes": [[NAN, NAN, NAN, NAN], [-INF, -INF, INF, INF]]})["crops"]
    assert_within_a_level(crops, usual.crops_of(usual.in_colour(pixels), [[0, 0, 1, 1], [0, 0, 90, 70]], (24, 20)))
    assert pipeline.run({"frame": pixels, "boxes": given[:0]})["crops"].shape == (0, 24, 20, 3)


def test_normalize_orders_scales_and_lays_out(runtime):
    images, frame = steps.input("images", np.uint8, (None, 5, 6, 4)), steps.image("frame")
    wires = {
        "centred": steps.normalize(images, mean=usual.MEAN, std=usual.STD, swap_channels=True),
        "halves": steps.normalize(images, scale=1, mean=128, std=2, layout="nhwc", dtype=np.float16),
        "grey": steps.normalize(frame),
    }
    pixels, grey = noise(2, 5, 6, 4), noise(3, 4)
    outputs = laneway.Pipeline(wires, runtime=runtime).run({"images": pixels, "frame": grey})
    centred = (pixels[..., 2::-1] / 255 - usual.MEAN) / usual.STD
    np.testing.assert_allclose(outputs["centred"], centred.transpose(0, 3, 1, 2), atol=1e-6)
    np.testing.assert_array_equal(outputs["halves"], np.float16(pixels[..., :3] / 2 - 64), strict=True)
    np.testing.assert_allclose(outputs["grey"], np.broadcast_to(grey / 255, (1, 3, 3, 4)), 1e-6)


def suppressor(runtime, **options):
    inputs = {"boxes": (np.float32, (None, 4)), "scores": (np.float32, (None,)), "classes": (np.int64, (None,))}
    kept = steps.nms(*(steps.input(name, *form) for name, form in inputs.items()), **options)
    pipeline = laneway.Pipeline(dict(zip([*inputs, "count"], kept, strict=True)), runtime=runtime)
    return lambda *arrays: pipeline.run(dict(zip(inputs, arrays, strict=True)))


@pytest.mark.parametrize(("by_class", "most"), [(True, 500), (False, 500), (True, 9)])
def test_nms_keeps_what_numpy_keeps(runtime, by_class, most):
    suppress, random = (
        suppressor(runtime, by_class=by_class, max_detections=most, score_threshold=0.6),
        np.random.default_rng(0),
    )
    for count in (0, 1, 2500):
        corners = random.integers(-60, 60, (count, 2))
        boxes = np.float32(np.hstack([corners, corners + random.integers(30, 90, (count, 2))]))
        scores, classes = random.integers(0, 101, count).astype(np.float32) / 100, random.choice([0, 1, 16, 999], count)
        passing = np.flatnonzero(scores > np.float32(0.6))
        kept = passing[usual.suppress(boxes[passing], scores[passing], classes[passing] * by_class, 0.45)][:most]
        outputs = suppress(boxes, scores, classes)
        assert outputs["count"] == len(kept)
        for name, given in ("boxes", boxes), ("scores", scores), ("classes", classes):
            np.testing.assert_array_equal(outputs[name], given[kept], strict=True)
    assert 9 <= len(kept) < len(passing) / 2


def test_nms_drops_what_is_not_a_number_and_keeps_boxes_without_area(runtime):
    boxes = [[0, 0, 9, 9], [NAN, 0, 9, 9], [0, 0, INF, 9], [0, 0, 9, 9], [0, 0, 9, 8], [3, 3, 3, 3], [3, 3, 3, 3]]
    outputs = suppressor(runtime)(boxes, [NAN, 0.9, 0.9, 0.8, 0.7, 0.6, 0.5], [1] * 7)
    np.testing.assert_array_equal(outputs["scores"], np.float32([0.8, 0.6, 0.5]))


def test_softmax_and_top_k(runtime):
    values, indices = steps.top_k(steps.softmax(steps.input("x", np.float16, (None, 1000))), 5)
    x = np.random.default_rng(0).normal(0, 3, (3, 1000)).astype(np.float16)
    outputs = laneway.Pipeline({"values": values, "indices": indices}, runtime=runtime).run({"x": x})
    order = np.argsort(-x, 1, kind="stable")[:, :5]
    np.testing.assert_array_equal(outputs["indices"], order, strict=True)
    np.testing.assert_allclose(outputs["values"], np.take_along_axis(usual.softmax(np.float32(x)), order, 1), 1e-5)


FRAME, FLOATS = steps.image("frame"), steps.input("floats", np.float32, (1, 25200, 85))
BOXES = steps.nms(*steps.decode_yolo(FLOATS, version=5))[0]


@pytest.mark.parametrize(
    ("connect", "message"),
    [
        (lambda: steps.letterbox(FLOATS, 64), r"letterbox: expected an image as uint8 .* got float32 \[1, 25200, 85\]"),
        (lambda: steps.letterbox(FRAME, 0), 'letterbox: option "size": expected a whole number from 1 to 16384, got 0'),
        (lambda: steps.resize(FRAME, (1, 2, 3)), 'expected a finite number or 2 of them, got "1,2,3"'),
        (lambda: steps.normalize(FRAME, std=(1, 0, 1)), "expected no zero"),
        (lambda: steps.normalize(FRAME, mean=NAN), 'option "mean": expected a finite number'),
        (lambda: steps.normalize(FRAME, layout="chw"), 'expected nchw or nhwc, got "chw"'),
        (lambda: steps.decode_yolo(FLOATS), r"expected YOLOv8's output, floats \[1, 4 \+ classes, candidates\]"),
        (lambda: steps.crop(FRAME, FLOATS, 8), r"expected boxes as floats \[count, 4\]"),
        (lambda: steps.top_k(FLOATS, 86), "with 86 or more classes"),
        (lambda: steps.nms(*steps.decode_yolo(FLOATS, version=5), iou_threshold=45), "expected 0 to 1, got 45"),
        (lambda: steps.nms(BOXES, BOXES, BOXES), "input 0 cannot be a list of objects"),
        (lambda: laneway.Pipeline({}), "needs an output"),
        (lambda: laneway.Pipeline({"same": FRAME}), "is an input or another output"),
        (lambda: laneway.Pipeline({"y": steps.crop(steps.image("floats"), BOXES, 8)}), 'two inputs named "floats"'),
    ],
)
def test_a_wrong_description_says_what_was_expected(connect, message, monkeypatch):
    monkeypatch.setenv("LANEWAY_DEVICE", "reference")
    with pytest.raises(laneway.InvalidArgumentError, match=message):
        connect()


def test_a_tuple_is_no_wire():
    with pytest.raises(TypeError, match="unpack the outputs"):
        steps.normalize(steps.resize(FRAME, 8))
