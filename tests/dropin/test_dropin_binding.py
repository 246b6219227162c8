"""OrtValue and I/O binding: on the host beside the real onnxruntime, and on the GPU with torch."""

import numpy as np
import onnxruntime as real
import pytest
from sample_models import CUDA, REFUSED_SCORER, SCORER, assert_same, expected, feed

import laneway.onnxruntime as ort

either_package = pytest.mark.parametrize("module", [ort, real], ids=["laneway", "real"])


@either_package
def test_a_value_shares_and_describes_its_array(module):
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    value = module.OrtValue.ortvalue_from_numpy(array)
    assert value.data_ptr() == array.ctypes.data
    assert (value.device_name(), value.shape(), value.data_type()) == ("cpu", [2, 3], "tensor(int32)")
    assert (value.element_type(), value.is_tensor(), value.has_value()) == (6, True, True)
    value.update_inplace(array.ravel()[::-1].copy())
    assert array.tolist() == value.numpy().tolist() == [[5, 4, 3], [2, 1, 0]]
    with pytest.raises(RuntimeError):
        value.update_inplace(np.zeros(7, np.int32))
    for element_type in (np.float16, 10):
        assert module.OrtValue.ortvalue_from_shape_and_type([4], element_type).numpy().dtype == np.float16
    bits = module.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(2, np.uint16), 16)
    assert bits.data_type() == "tensor(bfloat16)"


@either_package
def test_values_go_in_and_out_of_runs(module, any_device):
    session = module.InferenceSession(SCORER)
    values = {name: module.OrtValue.ortvalue_from_numpy(array) for name, array in feed().items()}
    assert_same(session.run(None, values), expected(feed()))
    assert_same([value.numpy() for value in session.run_with_ort_values(None, values)], expected(feed()))


@either_package
def test_a_binding_writes_into_the_caller_s_buffer(module, any_device):
    session, inputs, y = module.InferenceSession(SCORER), feed(), np.zeros((2, 2), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, (2, 3), inputs["x"].ctypes.data)
    binding.bind_cpu_input("ids", inputs["ids"])
    binding.bind_output("product")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    copies = []
    for seed in (1, 2):
        inputs["x"][:] = feed(seed)["x"]
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_same([y, binding.get_outputs()[0].numpy()], expected(inputs))
        copies.append((binding.copy_outputs_to_cpu(), expected(inputs)[::-1]))
    for results, wanted in copies:
        assert_same(results, wanted)


@either_package
def test_a_binding_refuses_mistakes(module, any_device):
    session, small = module.InferenceSession(SCORER), np.zeros((1, 2), np.float32)
    binding = session.io_binding()
    with pytest.raises(RuntimeError, match="z"):
        binding.bind_cpu_input("z", small)
    with pytest.raises(ValueError, match="element_type"):
        binding.bind_output("y", buffer_ptr=small.ctypes.data)
    for name, array in feed().items():
        binding.bind_cpu_input(name, array)
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", module.OrtValue.ortvalue_from_numpy(small))
    with pytest.raises(RuntimeError, match="Error in execution"):
        session.run_with_iobinding(binding)


class OnGpu:
    """The scorer, with all its tensors bound to torch's pointers."""

    def __init__(self, model=SCORER, **options):
        import torch

        self.torch = torch
        self.session = ort.InferenceSession(model, providers=[(CUDA, options)])
        self.binding = self.session.io_binding()
        self.inputs = {name: torch.from_numpy(array).cuda() for name, array in feed().items()}
        self.next_x = torch.from_numpy(feed(1)["x"]).cuda()
        self.y = torch.zeros(2, 2, device="cuda")
        for name, tensor in self.inputs.items():
            self.binding.bind_input(name, "cuda", 0, feed()[name].dtype, tuple(tensor.shape), tensor.data_ptr())
        self.binding.bind_output("y", "cuda", 0, np.float32, (2, 2), self.y.data_ptr())
        torch.cuda.synchronize()
        # Whatever a first run or a first kernel loads would wait for the GPU, and hide a missing order.
        self.session.run_with_iobinding(self.binding)
        torch.cuda._sleep(1)
        torch.cuda.synchronize()

    def write_late(self):
        """Changes x on the current stream, about 0.1 s from now."""
        self.torch.cuda._sleep(200_000_000)
        self.inputs["x"].copy_(self.next_x)

    def assert_saw_the_write(self):
        assert_same([self.y.cpu().numpy()], expected(feed() | {"x": feed(1)["x"]})[:1])


@pytest.fixture
def side_stream():
    import torch

    return torch.cuda.Stream()


@pytest.mark.gpu
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_run_follows_torch_s_current_stream(on_side_stream, side_stream):
    bound = OnGpu()
    assert bound.session.laneway_model.device == "cuda:0"
    with bound.torch.cuda.stream(side_stream if on_side_stream else None):
        bound.write_late()
        bound.session.run_with_iobinding(bound.binding)
    bound.assert_saw_the_write()


@pytest.mark.gpu
def test_synchronize_inputs_waits_for_any_stream(side_stream):
    bound = OnGpu()
    with bound.torch.cuda.stream(side_stream):
        bound.write_late()
    bound.binding.synchronize_inputs()
    bound.session.run_with_iobinding(bound.binding)
    bound.assert_saw_the_write()


@pytest.mark.gpu
@pytest.mark.parametrize("waits", [True, False])
def test_a_run_is_ordered_on_the_user_compute_stream(side_stream, waits):
    bound = OnGpu(user_compute_stream=str(side_stream.cuda_stream))
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "0" if waits else "1")
    with bound.torch.cuda.stream(side_stream):
        bound.write_late()
    bound.session.run_with_iobinding(bound.binding, options)
    assert waits or not side_stream.query()
    if not waits:
        bound.binding.synchronize_outputs()
    bound.assert_saw_the_write()


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:laneway.*runs on ONNX Runtime")
@pytest.mark.parametrize("regions", ["on", "off"])
def test_a_refused_model_still_takes_gpu_pointers(monkeypatch, regions):
    monkeypatch.setenv("LANEWAY_FALLBACK", regions)
    bound = OnGpu(REFUSED_SCORER)
    bound.write_late()
    bound.session.run_with_iobinding(bound.binding)
    bound.assert_saw_the_write()


@pytest.mark.gpu
@pytest.mark.parametrize("with_stream", [False, True])
def test_values_live_on_the_gpu(with_stream, side_stream):
    import torch

    options = {"user_compute_stream": side_stream.cuda_stream} if with_stream else {}
    session = ort.InferenceSession(SCORER, providers=[(CUDA, options)])
    x = ort.OrtValue.ortvalue_from_numpy(feed(3)["x"], "cuda", 0)
    x.update_inplace(feed()["x"])
    assert_same(session.run(None, feed() | {"x": x}), expected(feed()))

    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_cpu_input("ids", feed()["ids"])
    binding.bind_output("y", "cuda")
    binding.bind_output("product")
    session.run_with_iobinding(binding)
    y, product = binding.get_outputs()
    assert [value.device_name() for value in (x, y, product)] == ["cuda", "cuda", "cpu"]
    assert_same(binding.copy_outputs_to_cpu(), expected(feed()))
    assert torch.from_dlpack(y).data_ptr() == y.data_ptr()
