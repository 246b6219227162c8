"""The operators of onnxruntime-genai's models, against ONNX Runtime's CPU provider."""

import subprocess

import binding
import numpy as np
import onnx
import pytest
from bursts import run_burst
from onnx import TensorProto, helper, numpy_helper
from operator_cases import (
    Case,
    assert_same,
    check_in_a_batch,
    each_case,
    fixed,
    integers,
    make_model,
    normal,
    run_oracle,
    uniform,
)

MS = "com.microsoft."
HEADS, SHARED_HEADS, FEATURES = 4, 2, 16
ANGLES = uniform(-3, 3, 12, 8)
CACHES = fixed(np.cos(ANGLES)), fixed(np.sin(ANGLES))
HALF_WIDTH_CACHES = fixed(np.cos(ANGLES[:, :4])), fixed(np.sin(ANGLES[:, :4]))


def group_query(tokens, room, lengths, *rest, packed=False, **attributes):
    """`room` is the length of the past tensors, and `lengths` count the new tokens too."""
    batch = len(lengths)
    new = [normal(batch, tokens, heads * FEATURES, seed=i) for i, heads in enumerate((HEADS, *[SHARED_HEADS] * 2))]
    past = [None if room is None else normal(batch, SHARED_HEADS, room, FEATURES, seed=i) for i in range(2)]
    return Case(
        MS + "GroupQueryAttention",
        *([np.concatenate(new, 2), None, None] if packed else new),
        *past,
        np.int32(lengths) - 1,
        fixed([max(lengths)], np.int32),
        *rest,
        num_heads=HEADS,
        kv_num_heads=SHARED_HEADS,
        outputs=3,
        **attributes,
    )


@each_case(
    group_query(5, None, [5, 5]),
    group_query(5, 0, [5, 2], packed=True),
    group_query(5, 9, [5, 1], local_window_size=2),
    group_query(5, 0, [3, 5], causal=0),
    group_query(1, 6, [7, 3, 1], scale=0.1),
    group_query(1, 11, [4, 7], local_window_size=3, softcap=1.5),
    group_query(3, 4, [7], packed=True),
    group_query(3, 10, [7], causal=0),
    group_query(5, 0, [5, 5], *CACHES, do_rotary=1, packed=True),
    group_query(1, 8, [9, 2], *CACHES, do_rotary=1, rotary_interleaved=1),
    group_query(3, 8, [6], *CACHES, do_rotary=1),
    group_query(1, 8, [9, 2], *CACHES, np.int64([[4], [11]]), do_rotary=1),
    group_query(1, 4, [5, 3], None, None, None, normal(2, 1, 1, 5), softcap=2.0),
    group_query(4, 0, [4], None, None, None, normal(1, HEADS, 4, 4)),
    group_query(4, 0, [4, 4], smooth_softmax=1),
    group_query(1, 4, [5, 3], None, None, None, None, normal(HEADS)),
    Case(MS + "RotaryEmbedding", normal(2, 3, 5, 16), integers(0, 12, 2, 5), *CACHES),
    Case(MS + "RotaryEmbedding", normal(2, 3, 5, 16), np.int64([4]), *CACHES, interleaved=1),
    Case(
        MS + "RotaryEmbedding",
        normal(2, 3, 5, 16),
        np.int64([7]),
        *HALF_WIDTH_CACHES,
        rotary_embedding_dim=8,
        num_heads=3,
    ),
    Case(
        MS + "RotaryEmbedding", normal(2, 5, 48), np.int64([0]), *HALF_WIDTH_CACHES, rotary_embedding_dim=8, num_heads=3
    ),
)
def test_attention(runtime, case, free):
    case.check(runtime, free, may_have_stages=True)


def test_the_rotary_caches_give_the_size_of_a_head(runtime):
    Case(MS + "RotaryEmbedding", normal(2, 5, 48), integers(0, 12, 2, 5), *CACHES).check(runtime, free=False)


@pytest.mark.parametrize("last", [-1, 5, 7])
def test_a_length_that_the_cache_cannot_hold_fails_its_request(runtime, last):
    case = group_query(1, 4, [5, 3])
    model = runtime.load(case.typed_model(*[TensorProto.FLOAT] * 3))
    expected = model.run(case.feeds).values()
    with pytest.raises(binding.InvalidInput, match=f'{last} in "x5" is out of range'):
        model.run(case.feeds | {"x5": np.int32([4, last])})
    assert_same(model.run(case.feeds), expected)


def codes(*shape, seed=0):
    return fixed(integers(0, 256, *shape, dtype=np.uint8, seed=seed))


def n_bits(rows, k, n, bits, block, zeros=None, bias=False, dtype=np.float32):
    blocks = -(-k // block)
    given = {None: None, "packed": codes(n, -(-blocks * bits // 8), seed=1), "real": fixed(uniform(0, 9, n, blocks))}
    return Case(
        MS + "MatMulNBits",
        normal(*rows, k, dtype=dtype),
        codes(n, blocks, block * bits // 8),
        fixed(uniform(-0.1, 0.1, n, blocks, dtype=dtype)),
        given[zeros],
        None,
        fixed(normal(n, dtype=dtype)) if bias else None,
        K=k,
        N=n,
        bits=bits,
        block_size=block,
    )


def block_gather(bits, has_zeros, *indices):
    table = codes(70, 96 * bits // 8), integers(-70, 70, *indices), fixed(normal(70, 3))
    zeros = [codes(70, -(-3 * bits // 8), seed=1)] if has_zeros else []
    return Case(MS + "GatherBlockQuantized", *table, *zeros, bits=bits, block_size=32)


@each_case(
    n_bits((1, 1), 256, 96, 4, 32),
    n_bits((2, 37), 160, 70, 4, 32, "packed", bias=True),
    n_bits((3,), 200, 96, 4, 128, "real"),
    n_bits((), 203, 65, 4, 16, "packed"),
    n_bits((9,), 128, 96, 8, 64),
    n_bits((2,), 96, 96, 8, 32, "packed"),
    n_bits((2,), 256, 96, 2, 32),
    n_bits((5,), 32, 3, 4, 16),
    n_bits((1,), 256, 96, 4, 32, dtype=np.float16),
    n_bits((40,), 256, 96, 4, 64, "packed", dtype=np.float16),
    block_gather(4, False, 2, 5),
    block_gather(4, True, 7),
    block_gather(8, True, 2, 5),
    block_gather(2, False, 3),
)
def test_quantised_weights(runtime, case, free):
    case.check(runtime, free)


def mixture(tokens, activation, biased=False, **attributes):
    experts, width, hidden = 6, 24, 40
    first = hidden * (2 if activation == "swiglu" else 1)
    return Case(
        MS + "MoE",
        normal(*tokens, width),
        normal(int(np.prod(tokens)), experts),
        fixed(normal(experts, first, width) / 4),
        fixed(normal(experts, first)) if biased else None,
        fixed(normal(experts, width, hidden) / 4),
        fixed(normal(experts, width)) if biased else None,
        activation_type=activation,
        **attributes,
    )


GATED = {"swiglu_fusion": 1, "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5}


@each_case(
    mixture((1,), "relu"),
    mixture((2, 2), "silu", biased=True, k=2, normalize_routing_weights=1),
    mixture((2, 9), "gelu", biased=True, k=2),
    mixture((20,), "identity", k=3, normalize_routing_weights=1),
    mixture((1, 1), "swiglu", biased=True, k=4, **GATED),
    mixture((30,), "swiglu", k=2, swiglu_fusion=1),
)
def test_mixture_of_experts(runtime, case, free):
    case.check(runtime, free, may_have_stages=True)


def decoder(layers=2, width=128, vocabulary=200):
    """Four-bit and with tied embeddings, in the nodes that onnxruntime-genai's builder writes."""
    nodes, weights, head = [], {}, width // HEADS

    def add(operator, *inputs, outputs=None, **attributes):
        names = [x if isinstance(x, str) else f"weight{len(weights) + i}_{len(nodes)}" for i, x in enumerate(inputs)]
        weights.update({name: x for name, x in zip(names, inputs, strict=True) if not isinstance(x, str)})
        domain, _, op_type = operator.rpartition(".")
        outputs = outputs or [f"value{len(nodes)}"]
        nodes.append(helper.make_node(op_type, names, outputs, domain=domain, **attributes))
        return outputs[0] if len(outputs) == 1 else outputs

    def quantised(k, n):
        seed = len(nodes)
        return codes(n, k // 32, 16, seed=seed).array, uniform(-0.03, 0.03, n, k // 32, seed=seed)

    def linear(x, k, n, table=None, **named):
        return add(MS + "MatMulNBits", x, *(table or quantised(k, n)), K=k, N=n, bits=4, block_size=32, **named)

    def norm(x, skip):
        names = [f"normed{len(nodes)}", "", "", f"sum{len(nodes)}"]
        return add(MS + "SkipSimplifiedLayerNormalization", x, skip, uniform(0.5, 1.5, width), outputs=names)[::3]

    count = add("ReduceSum", "attention_mask", np.int64([1]))
    lasts = add("Cast", add("Sub", count, np.int64([1])), to=TensorProto.INT32)
    total = add("Cast", add("Gather", add("Shape", "attention_mask"), np.int64(1)), to=TensorProto.INT32)
    weights["table"], weights["scales"] = quantised(width, vocabulary)
    angles = np.arange(64)[:, None] * 0.5 ** np.arange(head // 2)
    weights["cos"], weights["sin"] = np.float32(np.cos(angles)), np.float32(np.sin(angles))
    rows = add("Reshape", "table", np.int64([vocabulary, width // 2]))
    residual = add(MS + "GatherBlockQuantized", rows, "input_ids", "scales", bits=4, block_size=32)
    x = add("SimplifiedLayerNormalization", residual, uniform(0.5, 1.5, width))
    caches = [(f"past.{i}.{kind}", f"present.{i}.{kind}") for i in range(layers) for kind in ("key", "value")]
    for i in range(layers):
        pasts, presents = zip(*caches[2 * i : 2 * i + 2], strict=True)
        operands = linear(x, width, (HEADS + 2 * SHARED_HEADS) * head), "", "", *pasts, lasts, total, "cos", "sin"
        heads = {"num_heads": HEADS, "kv_num_heads": SHARED_HEADS}
        mixed = add(MS + "GroupQueryAttention", *operands, outputs=[f"mixed{i}", *presents], do_rotary=1, **heads)[0]
        x, residual = norm(residual, linear(mixed, width, width))
        gate = linear(x, width, 2 * width)
        hidden = add("Mul", add("Mul", gate, add("Sigmoid", gate)), linear(x, width, 2 * width))
        x, residual = norm(residual, linear(hidden, 2 * width, width))
    linear(x, width, vocabulary, ("table", "scales"), outputs=["logits"])

    port = helper.make_tensor_value_info
    inputs = [port("input_ids", TensorProto.INT64, ["batch", "tokens"])]
    inputs += [port("attention_mask", TensorProto.INT64, ["batch", "total"])]
    inputs += [port(past, TensorProto.FLOAT, ["batch", SHARED_HEADS, "past", head]) for past, _ in caches]
    outputs = [port(name, TensorProto.FLOAT, None) for name in ("logits", *(present for _, present in caches))]
    return make_model(nodes, inputs, outputs, [numpy_helper.from_array(np.asarray(x), n) for n, x in weights.items()])


@pytest.mark.parametrize("room", [0, 20], ids=["growing", "fixed"])
def test_a_quantised_decoder_gives_the_oracles_steps(runtime, room):
    source = decoder()
    model = runtime.load(source, precision="fp32")
    pasts = [port.name for port in source.graph.input[2:]]
    feeds = {"input_ids": integers(0, 200, 2, 7)} | dict.fromkeys(pasts, np.zeros((2, SHARED_HEADS, room, 32), "f"))
    for total in range(7, 11):
        feeds["attention_mask"] = np.ones((2, total), np.int64)
        expected = run_oracle(source, feeds)
        assert_same(model.run(feeds), expected)
        check_in_a_batch(runtime, model, feeds, may_have_stages=True)
        feeds = {"input_ids": expected[0][:, -1:].argmax(2)} | dict(zip(pasts, expected[1:], strict=True))


def test_prompts_of_different_lengths_share_a_batch(runtime):
    source = decoder()
    model = runtime.load(source, precision="fp32")
    pasts = {port.name: np.zeros((1, SHARED_HEADS, 0, 32), np.float32) for port in source.graph.input[2:]}
    prompts = [{"input_ids": integers(0, 200, 1, n), "attention_mask": np.ones((1, n), np.int64)} for n in (3, 9, 5)]
    requests = [prompt | pasts for prompt in prompts]
    for feeds, outputs in zip(requests, run_burst(runtime, model, requests, may_have_stages=True)[0], strict=True):
        assert_same(outputs, run_oracle(source, feeds))


@pytest.mark.parametrize("precision", ["default", "fp16"])
def test_quantised_weights_are_never_stored_wide(cli, tmp_path, precision):
    onnx.save(decoder(), tmp_path / "model.onnx")
    command = [cli, "inspect", tmp_path / "model.onnx", "--precision", precision]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    matmuls = [line for line in printed.splitlines() if " matmul " in line]
    assert len(matmuls) == 2 * 4 + 1
    assert all("in 4 bits" in line for line in matmuls)
