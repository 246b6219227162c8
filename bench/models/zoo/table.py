"""The models: at full size, as small instances, and with the hub's trained weights."""

from dataclasses import replace
from functools import partial

import numpy as np

from bench.models.zoo import feeds
from bench.models.zoo.comparisons import boxes_and_scores, sigmoid_logits, softmax_logits, spectrum
from bench.models.zoo.entry import Entry
from bench.models.zoo.sources import Converted, Exported, MiniLm

SEEDING = ("seeding", "weightless")
TEXT, SOUND, VISION, YOLO, DENSE, DIFFUSION, SPARSE, RESNEXT = (
    Exported(module, (*SEEDING, "exporters/pytorch"))
    for module in ("text", "sound", "vision", "yolo", "dense_prediction", "diffusion", "sparse", "resnext")
)
EMBEDDERS = Exported("embedders", (*TEXT.depends_on, "exporters/text"))
KOKORO = Exported("kokoro", SEEDING)
TENSORFLOW = Exported("tf2onnx_models", SEEDING)
BUNDLED = Exported("bundled")

SCRIPT, DYNAMO, TF2ONNX, PADDLE = "TorchScript, seeded", "dynamo, seeded", "tf2onnx, seeded", "Paddle2ONNX, trained"
QUANTISED_FORMS = {"qdq": "QDQ", "qoperator": "QLinear", "dynamic_int8": "dynamic int8"}

Sizes = tuple[dict[str, int], dict[str, int]]


def sizes(**pairs: tuple[int, int]) -> Sizes:
    """The typical and the other request, from each dimension's size in both."""
    typical, other = ({name: pair[side] for name, pair in ({"batch": (1, 2)} | pairs).items()} for side in (0, 1))
    return typical, other


def converted(original: Entry, suffix: str, title: str, conversion: str, tool: str) -> Entry:
    return replace(
        original,
        name=f"{original.name}_{suffix}",
        title=f"{original.title}, {title}",
        origin=f"{tool}, {original.origin.rpartition(' ')[2]}",
        source=Converted(original, conversion),
    )


def quantised(original: Entry, least_cosine: float) -> list[Entry]:
    entries = [converted(original, form, title, form, "ORT's quantiser") for form, title in QUANTISED_FORMS.items()]
    return [replace(entry, comparison="cosine", least_cosine=least_cosine) for entry in entries]


def by_name(*entries: Entry) -> dict[str, Entry]:
    return {entry.name: entry for entry in entries}


ONE_FRAME = sizes(batch=(1, 1))
FRAMES = sizes(height=(640, 384), width=(640, 640))
IMAGES = sizes(height=(224, 161), width=(224, 203))
SENTENCES = sizes(batch=(1, 3), sequence=(128, 37))
DOCUMENTS = sizes(sequence=(4096, 37))
LONG_DOCUMENTS = sizes(sequence=(8192, 203))
PASSAGES = sizes(sequence=(512, 37))
PAGES = sizes(height=(736, 160), width=(992, 352))
WORDS = sizes(width=(192, 171))
LINES = sizes(width=(320, 203))
SCENES = sizes(height=(800, 203), width=(1066, 271))
STEPS = sizes(sequence=(1, 5), past=(127, 9))
CLIPS = sizes(samples=(80000, 8133))
VOLUMES = sizes(depth=(64, 16), height=(96, 24), width=(96, 32))
LATENTS = sizes(batch=(2, 1), height=(64, 16), width=(64, 24))
PHONEMES = sizes(batch=(1, 1), sequence=(60, 11))

YOLOV8N = Entry("yolov8n", "YOLOv8n", SCRIPT, YOLO, feeds.frames, *ONE_FRAME, parts=boxes_and_scores)
MINILM = Entry("minilm", "MiniLM", "TorchScript, trained", MiniLm(), feeds.typed_tokens, *SENTENCES)
DISTILBERT = Entry("distilbert", "DistilBERT", DYNAMO, TEXT, feeds.tokens, *SENTENCES)

MODELS = by_name(
    YOLOV8N,
    Entry("yolov8n_dynamic", "YOLOv8n, any size", SCRIPT, YOLO, feeds.frames, *FRAMES, parts=boxes_and_scores),
    Entry("yolov8n_nms", "YOLOv8n with NMS", SCRIPT, YOLO, feeds.frames, *ONE_FRAME, "detections"),
    Entry("yolov8n_dynamic_nms", "YOLOv8n with NMS, any size", SCRIPT, YOLO, feeds.frames, *FRAMES, "detections"),
    Entry("ppocr_det", "PP-OCR detection", PADDLE, BUNDLED, feeds.printed_text, *PAGES, parts=sigmoid_logits),
    Entry("ppocr_cls", "PP-OCR direction", PADDLE, BUNDLED, feeds.printed_text, *WORDS, parts=softmax_logits),
    Entry("ppocr_rec", "PP-OCR recognition", PADDLE, BUNDLED, feeds.printed_text, *LINES, parts=softmax_logits),
    Entry("mobilenet_v3", "MobileNetV3-Large", SCRIPT, VISION, feeds.images, *IMAGES),
    Entry("efficientnet", "EfficientNet-B0", DYNAMO, VISION, feeds.images, *IMAGES),
    Entry("convnext", "ConvNeXt-T", SCRIPT, VISION, feeds.images, *IMAGES),
    Entry("resnext", "ResNeXt-50", SCRIPT, RESNEXT, feeds.images, *IMAGES),
    Entry("vit", "ViT-B/16", SCRIPT, VISION, feeds.images, *sizes()),
    Entry("detr", "DETR-R50", SCRIPT, VISION, feeds.images, *SCENES),
    Entry("unet", "U-Net", SCRIPT, VISION, feeds.images, *sizes(height=(256, 75), width=(256, 101))),
    Entry("swin", "Swin-T", SCRIPT, VISION, feeds.images, *sizes()),
    Entry("segformer", "SegFormer-B0", SCRIPT, DENSE, feeds.images, *sizes(height=(512, 96), width=(512, 160))),
    Entry("unet_3d", "3-D U-Net", SCRIPT, DENSE, feeds.volumes, *VOLUMES),
    Entry("raft", "RAFT-small", SCRIPT, DENSE, feeds.moving_images, *sizes()),
    Entry("mask_rcnn", "Mask R-CNN", SCRIPT, DENSE, partial(feeds.frames, height=800, width=800), *ONE_FRAME, "rows"),
    Entry("diffusion_unet", "diffusion U-Net", SCRIPT, DIFFUSION, feeds.denoising_step, *LATENTS),
    Entry("vae_decoder", "VAE decoder", SCRIPT, DIFFUSION, feeds.latents, *sizes(height=(32, 5), width=(32, 8))),
    Entry("graph_network", "graph attention network", SCRIPT, SPARSE, feeds.graph, *sizes(nodes=(20_000, 301))),
    Entry("recommender", "DLRM", SCRIPT, SPARSE, feeds.impressions, *sizes(batch=(256, 7))),
    Entry("bert", "BERT-base", SCRIPT, TEXT, feeds.typed_tokens, *SENTENCES),
    DISTILBERT,
    MINILM,
    Entry("gpt2_with_past", "GPT-2 with past", SCRIPT, TEXT, feeds.decoding_step, *STEPS),
    Entry("rotary_decoder", "Llama decoder, 4,096 positions", SCRIPT, TEXT, feeds.positioned_tokens, *DOCUMENTS),
    Entry("t5_encoder", "T5-small's encoder", SCRIPT, TEXT, feeds.tokens, *SENTENCES),
    Entry("modernbert", "ModernBERT, 12 layers", SCRIPT, TEXT, feeds.tokens, *sizes(sequence=(256, 137))),
    Entry("deberta", "DeBERTa-v3-small", SCRIPT, TEXT, feeds.tokens, *SENTENCES),
    Entry("modernbert_long", "ModernBERT, 6 layers, 8,192 tokens", DYNAMO, EMBEDDERS, feeds.tokens, *LONG_DOCUMENTS),
    Entry("qwen3_embedding", "Qwen3 for embeddings, 6 layers", SCRIPT, EMBEDDERS, feeds.tokens, *PASSAGES),
    Entry("mpnet", "MPNet-base", SCRIPT, EMBEDDERS, feeds.tokens, *sizes(batch=(1, 3), sequence=(384, 37))),
    Entry("whisper_encoder", "Whisper-tiny's encoder", DYNAMO, SOUND, feeds.spectrogram, *sizes()),
    Entry("wav2vec2", "wav2vec2-base", SCRIPT, SOUND, feeds.speech, *CLIPS),
    Entry("deep_speech", "Deep Speech 2", SCRIPT, SOUND, feeds.spectrogram, *sizes(columns=(1000, 61))),
    Entry("hifigan", "HiFi-GAN", SCRIPT, SOUND, feeds.spectrogram, *sizes(columns=(300, 13))),
    Entry("kokoro", "Kokoro", SCRIPT, KOKORO, feeds.phonemes, *PHONEMES, "cosine", parts=spectrum),
    Entry("silero_vad", "silero-vad", "Silero, trained", BUNDLED, feeds.speech_chunk, *sizes(rate=(16000, 8000))),
    Entry("tf_roberta", "RoBERTa, int32", TF2ONNX, TENSORFLOW, partial(feeds.tokens, dtype=np.int32), *SENTENCES),
    Entry("tf_convnet", "MobileNetV2, NHWC", TF2ONNX, TENSORFLOW, feeds.nhwc_images, *sizes()),
    converted(MINILM, "optimised", "optimised", "fused_bert", "ORT's transformer optimiser"),
    converted(DISTILBERT, "optimised", "optimised", "saved_by_session", "ORT's session"),
    # A value that rounds the other way moves those after it. Between ONNX Runtime's own optimised and plain runs of one
    # file, the cosine falls to 0.999 for YOLO and to 0.982 for MiniLM.
    *quantised(YOLOV8N, least_cosine=0.997),
    *quantised(MINILM, least_cosine=0.97),
)


def small(name: str, both: Sizes, **settings: object) -> Entry:
    """`settings` go to the function that draws inputs."""
    full = MODELS[name]
    draw = partial(full.draw, **settings)
    return replace(full, name=f"{name}.small", origin=SCRIPT, draw=draw, sizes=both[0], other_sizes=both[1])


THUMBNAILS = sizes(height=(73, 64), width=(82, 64))
PHRASES = sizes(sequence=(10, 7))

SMALL = by_name(
    small("mobilenet_v3", THUMBNAILS),
    small("efficientnet", sizes(height=(41, 32), width=(50, 32))),
    small("convnext", THUMBNAILS),
    small("vit", sizes(), height=32, width=32),
    small("detr", sizes(height=(49, 40), width=(58, 40))),
    small("unet", sizes(height=(21, 16), width=(26, 16))),
    small("bert", PHRASES, vocabulary=99),
    small("distilbert", PHRASES, vocabulary=99),
    small("gpt2_with_past", sizes(sequence=(1, 3), past=(9, 5)), vocabulary=99, cache=(1, 4, 8)),
    small("rotary_decoder", PHRASES, vocabulary=99),
    small("t5_encoder", PHRASES, vocabulary=99),
    small("whisper_encoder", sizes(), columns=40),
    small("wav2vec2", sizes(samples=(533, 400))),
)
SMALL_BY_DYNAMO = by_name(*(replace(entry, name=f"{name}.dynamo", origin=DYNAMO) for name, entry in SMALL.items()))
SMALL |= by_name(
    small("swin", sizes(), height=32, width=32),
    small("segformer", sizes(height=(32, 16), width=(24, 32))),
    small("unet_3d", sizes(depth=(6, 4), height=(8, 4), width=(4, 10))),
    small("diffusion_unet", sizes(height=(8, 4), width=(8, 12)), prompt=(5, 12)),
    small("vae_decoder", sizes(height=(5, 4), width=(3, 6))),
    small("graph_network", sizes(nodes=(20, 9)), features=10),
    small("recommender", sizes(), fields=3, items=50),
    small("modernbert", PHRASES, vocabulary=99),
    small("deberta", PHRASES, vocabulary=99),
    small("modernbert_long", sizes(sequence=(21, 7)), vocabulary=99),
    small("qwen3_embedding", PHRASES, vocabulary=99),
    small("mpnet", PHRASES, vocabulary=99),
    small("resnext", sizes(height=(41, 32), width=(50, 32))),
    small("deep_speech", sizes(columns=(15, 8))),
    small("hifigan", sizes(columns=(9, 5))),
)
