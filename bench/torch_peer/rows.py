"""The models that have a PyTorch module, the batches that they are compared at, and the goals."""

from dataclasses import dataclass

from bench.models import catalog, zoo

LEAST_MEAN_SPEEDUP = 1.3
LEAST_ITEMS_PER_SECOND = {"resnet50@64": 42_000, "roberta@64": 21_000}

# A batch that fills the card, or 1 where the file takes no other. In this order a deadline costs least: the models
# with goals of their own, then those that are slow to compile, and last one that neither side can capture.
LARGE_BATCHES = {
    "resnet50": 64,
    "roberta": 64,
    "resnext": 64,
    "qwen3_embedding": 32,
    "mpnet": 32,
    "modernbert_long": 2,
    "swin": 64,
    "detr": 4,
    "diffusion_unet": 8,
    "deberta": 64,
    "rotary_decoder": 4,
    "efficientnet": 64,
    "mobilenet_v3": 128,
    "raft": 8,
    "segformer": 16,
    "convnext": 64,
    "wav2vec2": 16,
    "gpt2_with_past": 32,
    "modernbert": 32,
    "vit": 64,
    "bert": 64,
    "vae_decoder": 4,
    "hifigan": 8,
    "t5_encoder": 128,
    "whisper_encoder": 16,
    "distilbert": 64,
    "unet": 16,
    "unet_3d": 2,
    "graph_network": 4,
    "recommender": 8192,
    "deep_speech": 32,
    "mlp": 8192,
    "yolov8n": 1,
    "yolov8n_dynamic": 32,
    "mask_rcnn": 1,
}


@dataclass(frozen=True)
class Row:
    model: str
    batch: int

    @property
    def name(self) -> str:
        return f"{self.model}@{self.batch}"

    @property
    def streams(self) -> int:
        """Batch 1 is about latency. Otherwise a second stream fills the gaps between kernels."""
        return 1 if self.batch == 1 else 2


def rows(small: bool) -> list[Row]:
    batches = LARGE_BATCHES
    if small:
        names = (f"{name}{suffix}" for name in batches for suffix in ("_small", ".small"))
        batches = {name: 9 for name in names if name in catalog.SMALL or name in zoo.SMALL}
    return [Row(model, batch) for model, large in batches.items() for batch in dict.fromkeys((large, 1))]
