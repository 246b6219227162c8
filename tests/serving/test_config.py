"""Each setting of a config.pbtxt that changes an answer is honoured, or its model is refused by name."""

import json

import numpy as np
import pytest
import served
from served import ONE_ROW, configure, outputs_of, tensor
from triton_client import INVALID, Client
from tritonclient.grpc import model_config_pb2

ADD_COLUMN = """g (float[b, n] x, float[b] k) => (float[b] y, float[b, n] z) <int64[1] last = {1}> {
    sum = ReduceSum <keepdims = 0> (x, last)
    y = Add(sum, k)
    z = Neg(x)
}"""
PRODUCT = "g (float[b, 64] x, float[64, 64] w) => (float[b, 64] y) { y = MatMul(x, w) }"


def accelerated(name, key, value):
    accelerator = f'name: "{name}" parameters {{ key: "{key}" value: "{value}" }}'
    return f"optimization {{ execution_accelerators {{ gpu_execution_accelerator: [{{ {accelerator} }}] }} }}"


REFUSED = {
    'line 2, column 14: Message type "lw.triton.ModelConfig" has no field named "max_batchsize"': "\nmax_batchsize: 8",
    "line 1": "input [ {",
    "TYPE_FLOAT": "input { data_type: TYPE_FLOAT }",
    "save it as UTF-8": "max_batch_size: 8".encode("utf-16"),
    "max_batch_size is -1": "max_batch_size: -1",
    'platform is "tensorrt_plan"': 'platform: "tensorrt_plan"',
    'backend is "python"': 'backend: "python"',
    'runtime is "model.py"': 'runtime: "model.py"',
    "two values": "sequence_batching { oldest {} control_input { control { kind: CONTROL_SEQUENCE_END } } }",
    'names the input "s"': 'sequence_batching { state { input_name: "s" output_name: "y" data_type: TYPE_FP32 } }',
    "iterative_sequence": "sequence_batching { iterative_sequence: true }",
    "an ensemble needs": 'platform: "ensemble"',
    'the step "tokenizer" is no ONNX model': 'ensemble_scheduling { step { model_name: "tokenizer" } }',
    "default_priority_level has the level 0": "dynamic_batching { priority_levels: 2 }",
    'model_warmup "a" fails': 'model_warmup { name: "a" }',
    "input_data_file: ": 'model_warmup { inputs { key: "x" value { data_type: TYPE_FP32 input_data_file: "no" } } }',
    "batch_input": 'batch_input { kind: BATCH_ELEMENT_COUNT target_name: "n" }',
    "batch_output": 'batch_output { target_name: "y" }',
    "decoupled": "model_transaction_policy { decoupled: True }",
    "cc_model_filenames": 'cc_model_filenames { key: "9.0" value: "hopper.onnx" }',
    "model_operations": 'model_operations { op_library_filename: "ops.so" }',
    "model_repository_agents": 'model_repository_agents { agents { name: "checksum" } }',
    "priority_queue_policy": "dynamic_batching { priority_queue_policy { key: 1 value { max_queue_size: 1 } } }",
    "allow_ragged_batch": 'input { name: "x" allow_ragged_batch: true }',
    "is_shape_tensor": 'input { name: "x" is_shape_tensor: true }',
    "is_non_linear_format_io": 'output { name: "y" is_non_linear_format_io: true }',
    '"precision_mode" is "INT8"': accelerated("tensorrt", "precision_mode", "INT8"),
    '"trt_int8_enable" is "1"': 'parameters { key: "trt_int8_enable" value { string_value: "1" } }',
    '"auto_mixed_precision"': accelerated("auto_mixed_precision", "a", "b"),
    'default_model_filename is "../x", which leaves': 'default_model_filename: "../x"',
    'label_filename is "../x", which leaves': 'output { name: "y" label_filename: "../x" }',
    "label_filename: ": 'output { name: "y" label_filename: "absent.txt" }',
    "version_policy asks for 7": "version_policy { specific { versions: 7 } }",
    "num_versions above 0": "version_policy { latest {} }",
    'input "w" is none of the model': 'input { name: "w" }',
    'output "y" is listed twice': 'output [{ name: "y" }, { name: "y" }]',
    'data_type of output "y"': 'output { name: "y" data_type: TYPE_FP16 }',
    'input "x" has dims [1, 2, 3]': 'input { name: "x" dims: [1, 2, 3] }',
    "after the axis of max_batch_size": 'max_batch_size: 8 input { name: "x" dims: [-1, 2] }',
    "dims [4] and reshape [5]": 'input { name: "x" dims: 4 reshape { shape: 5 } }',
}


def test_a_refused_model_names_its_setting_and_leaves_the_others(start, tmp_path):
    for number, config in enumerate(REFUSED.values()):
        configure(tmp_path / f"m{number}", config)
    configure(tmp_path / "sound", "model_transaction_policy { decoupled: false } response_cache { enable: true }")
    server = start(tmp_path)
    index = {entry["name"]: entry for entry in server.ask("/v2/repository/index", b"")[1]}
    for number, cause in enumerate(REFUSED):
        status, answer = server.infer(f"m{number}", ONE_ROW)
        assert (status, index[f"m{number}"]["state"]) == (404, "UNAVAILABLE"), cause
        for message in (answer["error"], index[f"m{number}"]["reason"], server.log.read_text()):
            assert "config.pbtxt: " in message
            assert cause in message
    assert outputs_of(server.infer("sound", ONE_ROW)) == {"y": ([1, 2], [2, 6])}


def one_setting_each(descriptor):
    """A text for each field, at any depth, and for each value of an enum."""
    for field in descriptor.fields:
        if field.message_type:
            yield from (f"{field.name} {{ {inner} }}" for inner in ["", *one_setting_each(field.message_type)])
        elif field.enum_type:
            yield from (f"{field.name}: {value.name}" for value in field.enum_type.values)
        else:
            value = {field.TYPE_STRING: '"a"', field.TYPE_BOOL: "true"}.get(field.type, "1")
            yield f"{field.name}: [{value}, {value}]" if field.is_repeated else f"{field.name}: {value}"


def test_every_field_of_tritons_is_known(start, tmp_path):
    configure(tmp_path / "sound", "")
    for number, config in enumerate(one_setting_each(model_config_pb2.ModelConfig.DESCRIPTOR)):
        (tmp_path / f"m{number}/1").mkdir(parents=True)
        (tmp_path / f"m{number}/config.pbtxt").write_text(config)
    log = start(tmp_path).log.read_text()
    assert log.count("\n") > 300
    assert "config.pbtxt: line" not in log


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_file_as_other_systems_save_it(start, tmp_path, line_end):
    lines = ["\ufeffdefault_model_filename: \"t\\165\" 'ned.onnx'; # é", "max_batch_size: 0x10 ", ""]
    configure(tmp_path / "m", line_end.join(lines))
    served.save_scale(tmp_path / "m/1/tuned.onnx", 3)
    server = start(tmp_path)
    assert outputs_of(server.infer("m", ONE_ROW)) == {"y": ([1, 2], [3, 9])}
    assert server.ask("/v2/models/m/config")[1]["max_batch_size"] == 16


def test_reshape_and_the_list_of_outputs(start, tmp_path, protocol):
    config = """max_batch_size: 4
        input [{ name: "x" data_type: TYPE_FP32 dims: [1, -1] reshape { shape: [-1] } format: FORMAT_NCHW },
               { name: "k" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }]
        output { name: "y" data_type: TYPE_FP32 dims: [1, 1] reshape {} }
        parameters { key: "metadata" value { string_value: "for clients" } }"""
    configure(tmp_path / "m", config, ADD_COLUMN)
    client = Client(start(tmp_path), protocol)
    x, k = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([10, 20])
    for inputs in ({"x": x[:, None], "k": k[:, None]}, {"x": x, "k": k}):
        result = client.infer("m", inputs)
        assert result.as_numpy("y").tolist() == [[[16]], [[35]]]
        assert result.as_numpy("z") is None

    metadata = client.get("model_metadata", "m")
    shapes = {t["name"]: [int(size) for size in t["shape"]] for t in metadata["inputs"] + metadata["outputs"]}
    assert shapes == {"x": [-1, 1, -1], "k": [-1, 1], "y": [-1, 1, 1]}
    shown = client.get("model_config", "m")
    shown = shown.get("config", shown)
    assert (shown["max_batch_size"], shown["input"][0]["format"]) == (4, "FORMAT_NCHW")
    assert [int(size) for size in shown["input"][0]["reshape"]["shape"]] == [-1]
    assert shown["parameters"] == {"metadata": {"string_value": "for clients"}}


def test_reshape_without_a_batch_axis(start, tmp_path):
    config = """input { name: "x" dims: [2] reshape { shape: [1, 2] } }
        output { name: "y" dims: [2, 1] reshape { shape: [1, 2] } }"""
    configure(tmp_path / "m", config)
    server = start(tmp_path)
    assert outputs_of(server.infer("m", {"inputs": [tensor("x", "FP32", [2], [1, 3])]})) == {"y": ([2, 1], [2, 6])}
    assert server.ask("/v2/models/m/config")[1]["max_batch_size"] == 0
    status, answer = server.infer("m", {"inputs": [tensor("x", "FP32", [1, 3], [1, 2, 3])]})
    assert status == 400
    assert "does not fit its reshape" in answer["error"]


def test_dims_of_one_stand_for_a_scalar(start, tmp_path):
    config = 'input { name: "x" dims: 1 } output { name: "y" dims: 1 }'
    configure(tmp_path / "m", config, "g (float x) => (float y) { y = Neg(x) }")
    assert outputs_of(start(tmp_path).infer("m", {"inputs": [tensor("x", "FP32", [1], [3])]})) == {"y": ([1], [-3])}


def test_classes_have_their_labels(start, tmp_path, protocol):
    configure(tmp_path / "rows", 'max_batch_size: 2 output { name: "y" dims: 3 label_filename: "labels.txt" }')
    (tmp_path / "rows/labels.txt").write_bytes("\ufeffcat\r\nsea lion\r\n".encode())
    configure(tmp_path / "whole", "max_batch_size: 0")
    served.save_echo(tmp_path / "flags.onnx", {"x": bool})
    client = Client(start(tmp_path), protocol)

    def classes(model, count, x, name="y"):
        wanted = [client.module.InferRequestedOutput(name, class_count=count)]
        return client.infer(model, {"x": x}, outputs=wanted).as_numpy(name).tolist()

    x = np.float32([[1, 0.25, 3], [2, 2, -1]])
    assert classes("rows", 2, x) == [[b"6.000000:2", b"2.000000:0:cat"], [b"4.000000:0:cat", b"4.000000:1:sea lion"]]
    assert [int(entry.split(b":")[1]) for entry in classes("whole", 9, x)] == [2, 3, 4, 0, 1, 5]
    with client.refuses(INVALID, "classification needs numbers"):
        classes("flags", 1, np.array([True]), "x/out")


@pytest.mark.parametrize("commanded", ["default", "fp32"])
def test_the_precision_that_a_configuration_chooses(start, tmp_path, commanded):
    half = accelerated("tensorrt", "precision_mode", "FP16")
    configs = {"half": half, "on_cpu": half + " instance_group { kind: KIND_CPU }"}
    configs["exact"] = accelerated("cuda", "use_tf32", "0")
    for name, config in configs.items():
        configure(tmp_path / name, config, PRODUCT)
    server = start(tmp_path, "--precision", commanded)
    fine = 1 + 2**-16
    inputs = [tensor("x", "FP32", [1, 64], [fine] * 64), tensor("w", "FP32", [64, 64], np.eye(64).tolist())]
    for name in configs:
        _, data = outputs_of(server.infer(name, {"inputs": inputs}))["y"]
        assert np.float32(data[0]) == (1 if (name, commanded) == ("half", "default") else fine), name
    assert '"exact": config.pbtxt chooses the precision fp32\n' in server.log.read_text()


def test_the_queue_policy(start, tmp_path, second):
    for name, policy in {"brief": "default_timeout_microseconds: 1000", "short": "max_queue_size: 1"}.items():
        served.save_counter(tmp_path / name / "1/model.onnx")
        config = f"max_batch_size: 1 dynamic_batching {{ default_queue_policy {{ {policy} }} }}"
        (tmp_path / name / "config.pbtxt").write_text(config)
    server = start(tmp_path, device="cpu")
    body = json.dumps(served.count_to(second // 20)).encode()
    for name, status in (("brief", 504), ("short", 429)):
        clients = [server.connect(served.raw_post(f"/v2/models/{name}/infer", body)) for _ in range(40)]
        assert status in {served.read_answer(client)[0] for client in clients}
        for client in clients:
            client.close()
