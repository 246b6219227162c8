"""Triton's ensembles, sequences, priorities and warm-up."""

import json
import queue
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import served
from served import ONE_ROW, configure, outputs_of, tensor
from triton_client import INVALID, Client

ADD = "g (float[b, n] p, float[b] q) => (float[b, n] r) <int64[1] k = {1}> { c = Unsqueeze(q, k) r = Add(p, c) }"
ADD_CONFIG = 'max_batch_size: 8 input { name: "q" dims: 1 reshape {} }'

# The total starts again at `start`, and the model shows each control that it is given.
TOTAL = """g (float[b, 2] x, float[b, 2] before, float[b, 1] start, int32[b, 1] end, int64[b, 1] id)
    => (float[b, 2] total, float[b, 2] after, float[b, 3] controls) {
    after = Add(before, x)
    total = Identity(after)
    e = Cast <to = 1> (end)
    i = Cast <to = 1> (id)
    controls = Concat <axis = 1> (start, e, i)
}"""


def total_config(idle=60_000_000, initial="zero_data: true", more=""):
    return f"""max_batch_size: 8 {more} sequence_batching {{
        max_sequence_idle_microseconds: {idle} oldest {{ max_candidate_sequences: 4 }}
        control_input [
            {{ name: "start" control {{ kind: CONTROL_SEQUENCE_START fp32_false_true: [-1, 7] }} }},
            {{ name: "end" control {{ kind: CONTROL_SEQUENCE_END int32_false_true: [0, 1] }} }},
            {{ name: "id" control {{ kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT64 }} }}]
        state {{ input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: -1
                 initial_state {{ name: "first" data_type: TYPE_FP32 dims: 2 {initial} }} }} }}"""


def step(model, inputs, outputs, version=-1):
    maps = [
        f'{kind}_map {{ key: "{own}" value: "{shared}" }}'
        for kind, names in (("input", inputs), ("output", outputs))
        for own, shared in names.items()
    ]
    return f'step {{ model_name: "{model}" model_version: {version} {" ".join(maps)} }}'


def save_ensemble(folder, *steps, inputs=("a",), outputs=("out",)):
    ports = [f'input {{ name: "{name}" data_type: TYPE_FP32 dims: -1 }}' for name in inputs]
    ports += [f'output {{ name: "{name}" data_type: TYPE_FP32 dims: -1 }}' for name in outputs]
    folder.mkdir()
    text = f'platform: "ensemble" max_batch_size: 8 {" ".join(ports)} ensemble_scheduling {{ {" ".join(steps)} }}'
    (folder / "config.pbtxt").write_text(text)


def test_an_ensemble_joins_its_steps(start, tmp_path, protocol):
    configure(tmp_path / "scale", "version_policy { all {} }")
    served.save_scale(tmp_path / "scale/2/model.onnx", 10)
    configure(tmp_path / "zadd", ADD_CONFIG, ADD)
    last_first = [
        step("zadd", {"p": "twice", "q": "tenfold"}, {"r": "out"}),
        step("scale", {"x": "a"}, {"y": "twice"}, version=1),
        step("scale", {"x": "k"}, {"y": "tenfold"}),
    ]
    save_ensemble(tmp_path / "inner", *last_first, inputs=("a", "k"), outputs=("out", "twice"))
    (tmp_path / "inner/1").mkdir()
    steps = [step("inner", {"a": "a", "k": "k"}, {"out": "mid"}), step("scale", {"x": "mid"}, {"y": "out"})]
    save_ensemble(tmp_path / "a_outer", *steps, inputs=("a", "k"))
    client = Client(start(tmp_path), protocol)
    feeds = {"a": np.float32([[1, 2], [3, 4]]), "k": np.float32([[1], [2]])}
    result = client.infer("inner", feeds)
    assert result.as_numpy("out").tolist() == [[12, 14], [26, 28]]
    assert result.as_numpy("twice").tolist() == [[2, 4], [6, 8]]
    assert client.infer("a_outer", feeds).as_numpy("out").tolist() == [[120, 140], [260, 280]]
    shown = client.get("model_config", "a_outer")
    shown = shown.get("config", shown)
    assert (shown["platform"], shown["ensemble_scheduling"]["step"][1]["input_map"]) == ("ensemble", {"x": "mid"})


def test_an_ensemble_that_does_not_fit_is_refused_by_name(start, tmp_path):
    served.save_scale(tmp_path / "scale.onnx")
    served.save_lookup(tmp_path / "lookup.onnx")
    wrong = {
        'reads "b"': [step("scale", {"x": "b"}, {"y": "out"})],
        'maps the input "w"': [step("scale", {"w": "a"}, {"y": "out"})],
        'does not map its input "x"': [step("scale", {}, {"y": "out"})],
        "two sources": [step("scale", {"x": "a"}, {"y": "out"})] * 2,
        'no step gives the output "out"': [step("scale", {"x": "a"}, {"y": "other"})],
        "version 3": [step("scale", {"x": "a"}, {"y": "out"}, version=3)],
        "contains itself": [step("e6", {"a": "a"}, {"out": "out"})],
        "int64": [step("lookup", {"i": "a"}, {"y": "out"})],
    }
    for number, steps in enumerate(wrong.values()):
        save_ensemble(tmp_path / f"e{number}", *steps)
    server = start(tmp_path)
    for number, cause in enumerate(wrong):
        status, answer = server.infer(f"e{number}", ONE_ROW)
        assert (status, cause in answer["error"]) == (404, True), answer


def test_an_ensemble_follows_its_models(start, tmp_path):
    served.save_scale(tmp_path / "scale/1/model.onnx")
    save_ensemble(tmp_path / "e", step("scale", {"x": "x"}, {"y": "y"}), inputs="x", outputs="y")
    server = start(tmp_path, "--poll", 0.05, "--allow-loading")
    served.save_scale(tmp_path / "scale/2/model.onnx", 3)
    served.wait_until(lambda: outputs_of(server.infer("e", ONE_ROW))["y"][1] == [3, 9])
    assert server.ask("/v2/repository/models/scale/unload", b"")[0] == 200
    assert "it was unloaded" in server.infer("e", ONE_ROW)[1]["error"]
    assert server.metric('device_memory_bytes{kind="weights"}') == 0
    assert server.ask("/v2/repository/models/e/load", b"")[0] == 200
    assert outputs_of(server.infer("e", ONE_ROW))["y"][1] == [3, 9]
    shutil.rmtree(tmp_path / "scale")
    served.wait_until(lambda: server.infer("e", ONE_ROW)[0] == 404)


def test_sequences_keep_their_own_state(start, tmp_path, protocol):
    configure(tmp_path / "total", total_config(), TOTAL)
    server = start(tmp_path)

    def add_up(number):
        client = Client(server, protocol)
        for i in range(5):
            flags = {"sequence_start": i == 0, "sequence_end": i == 4}
            result = client.infer("total", {"x": np.float32([[number, i]])}, sequence_id=number, **flags)
            assert result.as_numpy("total").tolist() == [[number * (i + 1), i * (i + 1) / 2]]
            assert result.as_numpy("controls").tolist() == [[7 if i == 0 else -1, i == 4, number]]
            assert result.as_numpy("after") is None
            with client.refuses(INVALID, "float32"):
                client.infer("total", {"x": np.float64([[1, 1]])}, sequence_id=number + 100, sequence_start=True)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_up, range(1, 17)))
    served.wait_until(lambda: server.metric('sequences{model="total"}') == 0)
    client, x = Client(server, protocol), {"x": np.float32([[1, 1]])}
    assert [port["name"] for port in client.get("model_metadata", "total")["inputs"]] == ["x"]
    for feeds, options, cause in [
        (x, {}, "needs a sequence_id"),
        (x, {"sequence_id": 1}, "set sequence_start"),
        (x, {"sequence_id": "one", "sequence_start": True}, "is no INT64"),
        (x | {"before": x["x"]}, {"sequence_id": 1, "sequence_start": True}, "the server's to give"),
        ({"x": np.ones((2, 2), np.float32)}, {"sequence_id": 1, "sequence_start": True}, "one row"),
    ]:
        with client.refuses(INVALID, cause):
            client.infer("total", feeds, **options)


def test_a_sequence_starts_from_its_file_survives_a_failure_and_expires(start, tmp_path):
    shown = 'output [{ name: "total" dims: 2 }, { name: "after" dims: 2 }]'
    for name, config in {"kept": {}, "shown": {"more": shown}, "brief": {"idle": 50_000}}.items():
        configure(tmp_path / name, total_config(initial='data_file: "first"', **config), TOTAL)
        (tmp_path / name / "initial_state").mkdir()
        (tmp_path / name / "initial_state/first").write_bytes(np.float32([100, 200]).tobytes())
    server = start(tmp_path)

    def add(model, data=(1, 3), **flags):
        inputs = [tensor("x", "FP32", [1, len(data)], data)]
        return server.infer(model, {"inputs": inputs, "parameters": {"sequence_id": 5, **flags}})

    for model, output in (("kept", "total"), ("shown", "after")):
        assert outputs_of(add(model, sequence_start=True))[output][1] == [101, 203]
        assert add(model, (1, 2, 3), sequence_end=True)[0] == add(model, (1, 2, 3), sequence_start=True)[0] == 400
        assert outputs_of(add(model))[output][1] == [102, 206]
        assert outputs_of(add(model, sequence_start=True))[output][1] == [101, 203]
    outputs_of(add("brief", sequence_start=True))
    served.wait_until(lambda: server.metric('sequences{model="brief"}') == 0)
    assert "idle for 0.05 s" in add("brief")[1]["error"]


def test_a_stream_keeps_its_order_and_outlives_errors(start, tmp_path):
    configure(tmp_path / "total", total_config(), TOTAL)
    server = start(tmp_path, "--on-demand", "--max-queue", 8)
    client, answers = Client(server, "grpc"), queue.Queue()
    client.triton.start_stream(lambda result, error: answers.put(error or result))
    for i in range(200):
        x = client.inputs({"x": np.float32([[1, i]])})
        model = "absent" if i == 50 else "total"
        client.triton.async_stream_infer(model, x, request_id=str(i), sequence_id=1 + i % 2, sequence_start=i < 2)
    totals = [0, 0]
    for i in range(200):
        answer = answers.get(timeout=served.PATIENCE)
        if i == 50:
            assert "no model" in answer.message()
            continue
        totals[i % 2] += i
        assert (answer.get_response().id, answer.as_numpy("total")[0, 1]) == (str(i), totals[i % 2])
    begin = time.monotonic()
    server.stop()
    assert time.monotonic() - begin < 10
    assert "stopping" in answers.get(timeout=served.PATIENCE).message()


def test_a_higher_priority_goes_first_and_has_its_own_queue(start, tmp_path, second):
    served.save_counter(tmp_path / "m/1/model.onnx")
    (tmp_path / "m/config.pbtxt").write_text("""max_batch_size: 1 dynamic_batching {
        max_queue_delay_microseconds: 100 priority_levels: 3 default_priority_level: 2
        priority_queue_policy { key: 3 value { default_timeout_microseconds: 1000 } } }""")
    server = start(tmp_path, device="cpu")

    def send(priority):
        body = served.count_to(second // 50) | {"parameters": {"priority": priority}}
        return server.connect(served.raw_post("/v2/models/m/infer", json.dumps(body).encode()))

    crowd = [send(0) for _ in range(12 * served.CORES)]
    served.wait_until(lambda: server.metric('requests_in_flight{model="m"}') > 8 * served.CORES)
    with send(3) as late, send(1) as urgent:
        assert (served.read_answer(late)[0], served.read_answer(urgent)[0]) == (504, 200)
    assert server.metric('requests_in_flight{model="m"}') > 0
    assert {served.read_answer(client)[0] for client in crowd} == {200}
    for client in crowd:
        client.close()


def test_warm_up_runs_its_samples(start, tmp_path):
    sample = 'inputs { key: "i" value { data_type: TYPE_INT64 dims: 1 input_data_file: "ids" } }'
    for name, index in (("sound", 2), ("past_the_end", 3)):
        served.save_lookup(tmp_path / name / "1/model.onnx")
        (tmp_path / name / "warmup").mkdir()
        (tmp_path / name / "warmup/ids").write_bytes(np.int64(index).tobytes())
        config = f'max_batch_size: 4 model_warmup {{ name: "w" batch_size: 3 count: 2 {sample} }}'
        (tmp_path / name / "config.pbtxt").write_text(config)
    random = 'model_warmup { inputs { key: "x" value { data_type: TYPE_FP32 dims: 2 random_data: true } } }'
    configure(tmp_path / "total", total_config(more=random), TOTAL)
    server = start(tmp_path)
    states = {entry["name"]: entry["state"] for entry in server.ask("/v2/repository/index", b"")[1]}
    assert states == {"past_the_end": "UNAVAILABLE", "sound": "READY", "total": "READY"}
    assert server.metric("batch_size_count") >= 3
