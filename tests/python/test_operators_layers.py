"""Losses, recurrent layers, signals and the rarer image operators, against ONNX Runtime's CPU provider."""

import binding
import numpy as np
import pytest
from onnx import TensorProto
from operator_cases import Case, check_model, each_case, fixed, floats, integers, normal, parse_model, uniform

MS = "com.microsoft."
IMAGE = normal(2, 4, 9, 7)
SCORES, LABELS = normal(3, 5, 4), integers(0, 5, 3, 4)


@each_case(
    *(Case("NegativeLogLikelihoodLoss", SCORES, LABELS, reduction=kind) for kind in ["none", "sum", "mean"]),
    Case("NegativeLogLikelihoodLoss", SCORES, np.where(LABELS == 2, -100, LABELS), uniform(1, 2, 5), ignore_index=-100),
    Case("SoftmaxCrossEntropyLoss", SCORES, LABELS, uniform(1, 2, 5), ignore_index=1, outputs=2),
    Case("SoftmaxCrossEntropyLoss", normal(4, 6), integers(0, 6, 4), reduction="none"),
)
def test_losses(runtime, case, free):
    case.check(runtime, free)


REGIONS = np.array([[0, 0, 6, 8], [1.2, 2.5, 3.1, 2.9], [-4, -3, 9, 14]], np.float32), np.array([1, 0, 1])
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
TIES = integers(0, 3, 2, 3, 7, 6).astype(np.float32)


@each_case(
    Case("MaxPool", TIES, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], outputs=2),
    Case("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1, outputs=2),
    Case("MaxPool", normal(2, 3, 8), kernel_shape=[3], strides=[2], ceil_mode=1, outputs=2),
    Case(
        "MaxUnpool", normal(2, 2, 2, 3), np.arange(24).reshape(2, 2, 2, 3) * 4 + 1, kernel_shape=[2, 2], strides=[2, 2]
    ),
    Case("Col2Im", normal(2, 12, 20), fixed([7, 6]), fixed([2, 3]), strides=[2, 1], pads=[1, 1, 0, 0]),
    Case("Col2Im", normal(1, 12, 15), fixed([9, 4]), fixed([3, 2]), dilations=[2, 1]),
    *(Case("AffineGrid", normal(2, 2, 3), fixed([2, 3, 4, 5]), align_corners=aligned) for aligned in (0, 1)),
    Case("AffineGrid", normal(2, 3, 4), fixed([2, 1, 3, 4, 5])),
    *(
        Case("RoiAlign", IMAGE, *REGIONS, output_height=3, output_width=2, sampling_ratio=2, mode=mode, opset=opset)
        for mode, opset in [("avg", 10), ("avg", 16), ("max", 16)]
    ),
    Case(
        "DeformConv",
        *(IMAGE, fixed(normal(6, 2, 3, 2)), normal(2, 24, 5, 6), fixed(normal(6)), uniform(0, 1, 2, 12, 5, 6)),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 1, 0],
    ),
    *(Case("Resize", IMAGE, None, None, fixed([2, 4, 4, 10]), mode=mode, antialias=1) for mode in ["linear", "cubic"]),
    Case("Resize", IMAGE, None, floats([1, 1, 0.25, 0.5]), mode="linear", antialias=1, exclude_outside=1),
    *(
        Case("Resize", IMAGE, floats([0, 0, 0.3, -0.2, 1, 1, 1.2, 0.9]), None, fixed([2, 4, 5, 6]), mode=mode, **CROP)
        for mode in ["nearest", "linear"]
    ),
    Case(MS + "FusedConv", IMAGE, fixed(normal(3, 4, 3, 3)), fixed(normal(3)), normal(2, 3, 7, 5), activation="Relu"),
    *(
        Case(MS + "FusedConv", IMAGE, fixed(normal(3, 4, 1, 1)), activation=name, activation_params=parameters)
        for name, parameters in [("Clip", [0.0, 1.5]), ("HardSigmoid", [0.2, 0.4]), ("LeakyRelu", [0.1])]
    ),
    Case(MS + "FusedGemm", normal(3, 5), normal(5, 4), normal(4), activation="LeakyRelu", activation_alpha=0.3),
    *(Case(MS + "FusedGemm", normal(3, 5), normal(5, 4), activation=name) for name in ["Softplus", "Softsign"]),
)
def test_images(runtime, case, free):
    case.check(runtime, free)


@each_case(
    *(Case(f"{name}Window", fixed(9), periodic=p) for name in ["Hann", "Hamming", "Blackman"] for p in (0, 1)),
    Case("DFT", normal(2, 8, 3, 1), fixed(8), axis=1, onesided=1, opset=17),
    Case("DFT", normal(2, 3, 7, 2), fixed(10), inverse=1),
    Case("DFT", normal(2, 9, 2), fixed(6), fixed(1)),
    Case("STFT", normal(2, 50, 1), fixed(6), fixed(uniform(0, 1, 16))),
    Case("STFT", normal(2, 50, 1), fixed(7), None, fixed(12), onesided=0),
    Case("ReverseSequence", SCORES, np.array([1, 3, 0, 2, 3])),
    Case("ReverseSequence", SCORES, np.array([5, 1, 4]), batch_axis=0, time_axis=1),
    Case("TensorScatter", normal(2, 3, 6, 4), normal(2, 3, 2, 4), np.array([4, 1]), opset=24),
    Case("TensorScatter", normal(2, 6, 4), normal(2, 3, 4), np.array([5, 7]), mode="circular", opset=24),
)
def test_signals_and_sequences(runtime, case, free):
    case.check(runtime, free)


def recurrent(operator, *rest, directions=1, **attributes):
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[operator] * 6
    parameters = [fixed(normal(directions, *shape) / 2) for shape in [(rows, 5), (rows, 6), (2 * rows,)]]
    outputs = 3 if operator == "LSTM" else 2
    return Case(operator, normal(4, 3, 5), *parameters, *rest, hidden_size=6, outputs=outputs, **attributes)


LENGTHS, BOTH = np.array([4, 0, 2], np.int32), {"directions": 2, "direction": "bidirectional"}
RECURRENT = [
    recurrent("RNN", activations=["Relu"]),
    recurrent("RNN", LENGTHS, normal(2, 3, 6), **BOTH),
    recurrent("GRU", None, normal(1, 3, 6), direction="reverse", clip=0.7),
    recurrent("GRU", LENGTHS, linear_before_reset=1, **BOTH),
    recurrent("LSTM", LENGTHS, normal(2, 3, 6), normal(2, 3, 6, seed=1), fixed(normal(2, 18)), **BOTH),
    recurrent("LSTM", input_forget=1, activations=["Sigmoid", "Softsign", "Relu"]),
    recurrent("LSTM", clip=0.5),
]


@pytest.mark.parametrize("case", RECURRENT, ids=lambda case: case.node.op_type)
def test_recurrent_layers(runtime, case):
    case.check(runtime, free=False)


def test_a_recurrent_layer_takes_any_batch(runtime):
    model = parse_model("""(float[40, n, 5] x, float[1, 24, 5] w, float[1, 24, 6] r) => (float[40, 1, n, 6] y) {
        y = LSTM<hidden_size = 6>(x, w, r)
    }""")
    weights = {"w": normal(1, 24, 5) / 2, "r": normal(1, 24, 6) / 4}
    check_model(runtime, model, *({"x": normal(40, rows, 5)} | weights for rows in (1, 3)))


def test_a_label_out_of_range_fails_its_request(runtime):
    case = Case("NegativeLogLikelihoodLoss", SCORES, LABELS + 3, ignore_index=7)
    with pytest.raises(binding.InvalidInput, match="x1"):
        runtime.load(case.typed_model(TensorProto.FLOAT)).run(case.feeds)
