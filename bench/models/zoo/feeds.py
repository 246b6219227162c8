"""Seeded inputs that look like what each kind of model is given. Every function takes a seed, then named sizes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.models.requests import Tensors

SHAPES_IN_A_SCENE = 80
SAMPLE_RATE = 16000
WORDS = "invoice total 20481 paid March street order 7.50 number thanks Laneway delivery 2026 copy account due"


def scene(seed: int, height: int, width: int) -> NDArray[np.uint8]:
    """Striped discs and boxes in coloured light, as RGB rows. A larger size is the same picture, but sharper."""
    random = np.random.default_rng(seed)
    side = max(height, width)
    rows, columns = (np.arange(size, dtype=np.float32) / side for size in (height, width))
    light = random.uniform(-0.15, 0.15, 3)
    picture = np.empty((height, width, 3), np.float32)
    picture[:] = 0.5 + light + (rows[:, None, None] - rows.mean()) * random.uniform(-0.4, 0.4, 3)
    for index in range(SHAPES_IN_A_SCENE):
        centre, radii = random.random(2) * (height, width) / side, random.uniform(0.015, 0.09, 2)
        inside = tuple(
            slice(*np.searchsorted(axis, [middle - radius, middle + radius]))
            for axis, middle, radius in zip((rows, columns), centre, radii, strict=True)
        )
        y, x = (rows[inside[0], None] - centre[0]) / radii[0], (columns[inside[1]] - centre[1]) / radii[1]
        down, across = random.uniform(-9, 9, 2)
        colours = light + random.uniform(0.15, 0.85, 3) + 0.1 * np.sin(down * y + across * x)[..., None]
        np.copyto(picture[inside], colours, "same_kind", (y * y + x * x < 1 + index % 2)[..., None])
    picture += 0.01 * random.standard_normal((height, width, 1), np.float32)
    return np.asarray(255 * picture.clip(0, 1), np.uint8)


def scenes(seed: int, batch: int, height: int, width: int) -> NDArray[np.float32]:
    """From 0 to 1, with channels last."""
    return np.asarray(np.stack([scene(1000 * seed + row, height, width) for row in range(batch)]) / 255, np.float32)


def channels_first(pixels: NDArray[Any]) -> NDArray[np.float32]:
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def frames(seed: int, batch: int, height: int = 640, width: int = 640) -> Tensors:
    return {"images": channels_first(scenes(seed, batch, height, width))}


def images(seed: int, batch: int, height: int = 224, width: int = 224) -> Tensors:
    return {"images": channels_first((scenes(seed, batch, height, width) - 0.45) / 0.225)}


def moving_images(seed: int, batch: int, height: int = 360, width: int = 480) -> Tensors:
    """Two frames of a film, between which the camera has moved."""
    pictures = 2 * channels_first(scenes(seed, batch, height, width)) - 1
    return {"before": pictures, "after": np.roll(pictures, (2, 5), (2, 3))}


def volumes(seed: int, batch: int, depth: int, height: int, width: int) -> Tensors:
    """Each slice is the one before it, moved by a voxel."""
    grey = scenes(seed, batch, height, width).mean(3)
    return {"volumes": np.stack([np.roll(4 * grey - 2, shift, 2) for shift in range(depth)], 1)[:, None]}


def latents(seed: int, batch: int, height: int, width: int) -> Tensors:
    return {"latents": np.random.default_rng(seed).standard_normal((batch, 4, height, width), np.float32)}


def denoising_step(seed: int, batch: int, height: int, width: int, prompt: tuple[int, int] = (77, 768)) -> Tensors:
    random = np.random.default_rng([seed, 1])
    step, words = random.integers(1, 1000, batch), random.standard_normal((batch, *prompt), np.float32)
    return latents(seed, batch, height, width) | {"step": step.astype(np.float32), "prompt": words}


def graph(seed: int, batch: int, nodes: int, features: int = 128) -> Tensors:
    """`batch` graphs as one, with ten edges for each node. As in citations, a few nodes are the target of many."""
    random = np.random.default_rng(seed)
    edges = (nodes * random.random((2, batch, 10 * nodes)) ** [[[1]], [[2]]]).astype(np.int64)
    edges += nodes * np.arange(batch)[:, None]
    return {"features": random.standard_normal((batch * nodes, features), np.float32), "edges": edges.reshape(2, -1)}


def impressions(seed: int, batch: int, fields: int = 8, items: int = 50_000) -> Tensors:
    """A bag has 20 ids on average, and at least one."""
    random = np.random.default_rng(seed)
    starts = [[0, *np.sort(1 + random.permutation(20 * batch - 1)[: batch - 1])] for _ in range(fields)]
    dense, ids = random.standard_normal((batch, 13), np.float32), random.integers(0, items, (fields, 20 * batch))
    return {"dense": dense, "ids": ids, "offsets": np.array(starts, np.int64)}


def nhwc_images(seed: int, batch: int) -> Tensors:
    return {"images": 2 * scenes(seed, batch, 224, 224) - 1}


def printed_text(seed: int, batch: int, height: int = 48, width: int = 192) -> Tensors:
    """Lines of words, normalised as PP-OCR takes them. For an odd seed, the first picture is upside down."""
    from PIL import Image, ImageDraw, ImageFont

    random, font = np.random.default_rng(seed), ImageFont.load_default(32)
    pages = [Image.new("RGB", (width, height), (238, 234, 226)) for _ in range(batch)]
    for page in pages:
        for top in range(5, height - 40, 72):
            line = " ".join(random.choice(WORDS.split(), 1 + width // 110))
            ImageDraw.Draw(page).text((6, top), line, (30, 30, 45), font)
    if seed % 2:
        pages[0] = pages[0].rotate(180)
    return {"x": channels_first((np.array(pages) + random.normal(0, 2, (batch, height, width, 3))) / 127.5 - 1)}


def tokens(seed: int, batch: int, sequence: int, vocabulary: int = 30000, dtype: type = np.int64) -> Tensors:
    """Rows after the first are padded."""
    random = np.random.default_rng(seed)
    lengths = np.array([sequence, *random.integers(1, sequence, batch - 1, endpoint=True)])
    mask = np.arange(sequence) < lengths[:, None]
    words = np.where(mask, random.integers(vocabulary // 15, vocabulary, mask.shape), 0)
    return {"input_ids": words.astype(dtype), "attention_mask": mask.astype(dtype)}


def typed_tokens(seed: int, batch: int, sequence: int, vocabulary: int = 30000) -> Tensors:
    """The second half of each row is a second sentence."""
    inputs = tokens(seed, batch, sequence, vocabulary)
    mask = inputs["attention_mask"]
    return inputs | {"token_type_ids": mask * (2 * np.arange(sequence) >= mask.sum(1, keepdims=True))}


def positioned_tokens(seed: int, batch: int, sequence: int, vocabulary: int = 30000) -> Tensors:
    """The last tokens of a text of 4,096, where rotary angles are large."""
    positions = np.tile(np.arange(4096 - sequence, 4096), (batch, 1))
    return tokens(seed, batch, sequence, vocabulary) | {"position_ids": positions}


def decoding_step(
    seed: int, batch: int, sequence: int, past: int, vocabulary: int = 50257, cache: tuple[int, int, int] = (12, 12, 64)
) -> Tensors:
    """`cache` is the count of layers and of heads, and a head's size. Rows after the first are padded on the left."""
    random, (layers, heads, head_size) = np.random.default_rng(seed), cache
    mask = (np.arange(past + sequence) >= np.arange(batch)[:, None]).astype(np.int64)
    words = random.integers(0, vocabulary, (batch, sequence))
    inputs = {"input_ids": words, "attention_mask": mask, "position_ids": mask.cumsum(1)[:, past:] - 1}
    names = [f"past_key_values.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    return inputs | {name: random.standard_normal((batch, heads, past, head_size), np.float32) for name in names}


def utterance(seconds: float, rate: int, mean_pitch: float = 130) -> NDArray[np.float64]:
    """Vowels: a wavering pitch, with its harmonics shaped by formants that move from one to the next."""
    time = np.arange(round(seconds * rate)) / rate
    vowels = np.array([[730, 1090, 2440], [270, 2290, 3010], [570, 840, 2410], [530, 1840, 2480], [300, 870, 2240]])
    formants = [np.interp(time, np.linspace(0, seconds, len(vowels)), track) for track in vowels.T]
    pitch = mean_pitch + 25 * np.sin(2 * np.pi * 1.3 * time) - 20 * time / seconds
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    sound = sum(
        np.sin(k * phase) / k * sum(1 / (1 + ((k * pitch - formant) / 70) ** 2) for formant in formants)
        for k in range(1, 30)
    )
    voiced: NDArray[np.float64] = 0.4 * sound / np.abs(sound).max() * (0.6 - 0.4 * np.cos(2 * np.pi * 4 * time))
    return voiced


def recordings(seed: int, batch: int, samples: int, rate: int = SAMPLE_RATE) -> NDArray[np.float32]:
    """A second of speech over and over, from any point in it. Without a noise floor, quiet bands are all rounding."""
    random = np.random.default_rng(seed)
    voices = [np.roll(utterance(1, rate, random.uniform(100, 160)), random.integers(rate)) for _ in range(batch)]
    sound = np.stack([np.resize(voice, samples) for voice in voices])
    return (sound + random.normal(0, 0.005, sound.shape)).astype(np.float32)


def speech(seed: int, batch: int, samples: int) -> Tensors:
    sound = recordings(seed, batch, samples)
    return {"sound": sound / sound.std(1, keepdims=True)}


def spectrogram(seed: int, batch: int, columns: int = 3000) -> Tensors:
    """Scaled as Whisper's features are, but with evenly spaced bands."""
    windows = np.lib.stride_tricks.sliding_window_view(recordings(seed, batch, 160 * columns + 240), 400, 1)[:, ::160]
    power = np.abs(np.fft.rfft(windows * np.hanning(400))[..., :80]) ** 2
    return {"features": np.ascontiguousarray(np.log10(power + 1e-6).transpose(0, 2, 1) / 4 + 0.5, np.float32)}


def phonemes(seed: int, batch: int, sequence: int) -> Tensors:
    """For Kokoro."""
    random = np.random.default_rng(seed)
    ids = np.pad(random.integers(43, 160, (batch, sequence - 2)), ((0, 0), (1, 1)))
    return {
        "input_ids": ids,
        "style": 0.1 * random.standard_normal((1, 256), np.float32),
        "speed": np.full(1, 8, np.float32),
    }


def speech_chunk(seed: int, batch: int, rate: int) -> Tensors:
    """36 ms, and a state, for silero-vad."""
    state = 0.2 * np.random.default_rng(seed).standard_normal((2, batch, 128), np.float32)
    return {"input": recordings(seed, batch, rate * 36 // 1000, rate), "state": state, "sr": np.array(rate)}
