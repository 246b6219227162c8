"""Overflow and random numbers on a caller's stream, where a request cannot run again."""

import numpy as np
import onnx
import pytest

import laneway

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def load(body, weights=(), **options):
    text = f'<ir_version: 10, opset_import: ["": 22]> g (float[m, 64] x) => (float[m, 64] y) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(weights)
    return laneway.Runtime("cuda", graphs="off").load(model.SerializeToString(), **options)


def test_an_overflow_gives_no_numbers_and_the_next_request_is_right(torch):
    up, down = (onnx.numpy_helper.from_array(np.eye(64, dtype="f") * k, n) for k, n in ((512, "up"), (1 / 512, "down")))
    model = load("p = MatMul(x, up) h = Relu(p) y = MatMul(h, down)", [up, down], precision="fp16")
    x, y, stream = torch.full((40, 64), 300.0).cuda(), torch.zeros(40, 64).cuda(), torch.cuda.Stream()
    with pytest.raises(laneway.InvalidInputError, match="overflowed float16"):
        model.run({"x": x}, out={"y": y}, stream=stream).wait()
    assert y.isnan().all()
    model.run({"x": x}, out={"y": y}, stream=stream).wait()
    assert torch.equal(y, x)


def test_each_request_draws_what_it_would_without_a_stream(torch):
    on_stream, plain = (load("y = RandomUniformLike(x)", seed=3) for _ in range(2))
    x, stream = torch.zeros(2, 64).cuda(), torch.cuda.Stream()
    for outputs in [on_stream.run({"x": x}, stream=stream) for _ in range(3)]:
        np.testing.assert_array_equal(outputs["y"].numpy(), plain.run({"x": x})["y"].numpy())


def test_a_capture_of_random_numbers_is_refused(torch):
    model, x, y = load("y = RandomUniformLike(x)"), torch.zeros(2, 64).cuda(), torch.zeros(2, 64).cuda()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.add_(1)
        with pytest.raises(laneway.UnsupportedError, match="draws random numbers"):
            model.run({"x": x}, out={"y": y}, stream=torch.cuda.current_stream())
