"""Measurements of batching, the memory budget, new shapes and priorities. Each gives its runs by name."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import findings
from bench.command import Laneway
from bench.findings import Finding
from bench.models import catalog, derived, zoo
from bench.results import Parts

SHARED = ("--setups", "shared")


@dataclass(frozen=True)
class Scale:
    suffix: str  # of the models' names
    threads: int
    batch: int  # this and the length are the largest
    length: int
    widths: str
    requests: int
    budget: str
    shapes: int
    seconds: float  # of a measurement at fixed shapes
    large_batch: int  # beside torch.compile
    few_threads: str  # the counts that ONNX Runtime is measured at too
    many_threads: str
    core: tuple[str, ...]
    zoo: tuple[str, ...]
    common: tuple[str, ...]  # of the zoo
    texts: tuple[str, ...]

    @property
    def distinct(self) -> tuple[str, ...]:
        """The two RoBERTas become the same kernels."""
        return tuple(name for name in self.core if "eager" not in name)

    def dims(self, least_batch: int = 1, least_length: int = 8) -> tuple[str, ...]:
        return "--dim", f"batch={least_batch}:{self.batch}", "--dim", f"sequence={least_length}:{self.length}"


FULL = Scale(
    suffix="",
    threads=16,
    batch=32,
    length=512,
    widths="64:1024",
    requests=10_000,
    budget="2.5GiB",
    shapes=250,
    seconds=1,
    large_batch=64,
    few_threads="1,2,4,8,16,32",
    many_threads="64,128,256",
    core=catalog.FULL,
    zoo=tuple(zoo.MODELS),
    common=("yolov8n", "vit", "minilm", "ppocr_rec"),
    texts=("roberta", "minilm"),
)
SMALL = Scale(
    suffix="_small",
    threads=3,
    batch=3,
    length=24,
    widths="9:20",
    requests=30,
    budget="66MiB",
    shapes=6,
    seconds=0.1,
    large_batch=2,
    few_threads="1,2",
    many_threads="4",
    core=catalog.SMALL,
    zoo=("mlp_small", "roberta_small"),
    common=("mlp_small",),
    texts=("roberta_small",),
)


def three_robertas(scale: Scale) -> list[Path]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda seed: derived.reseeded(f"roberta{scale.suffix}", seed), range(3)))


def fixed_batch(laneway: Laneway, scale: Scale) -> Parts:
    name = f"resnet50{scale.suffix}"
    load = ("--threads", scale.threads, "--seconds", scale.seconds)
    return {
        "free": laneway.bench(catalog.path(name), *load),
        "fixed": laneway.bench(derived.with_batch_one(name), *load, against=SHARED),
    }


def memory(laneway: Laneway, scale: Scale) -> Parts:
    load = (*scale.dims(), "--threads", scale.threads, "--requests", scale.requests, "--seconds", 150)
    watch = ("--memory-budget", scale.budget, "--watch-memory")
    return {"all": laneway.bench(*three_robertas(scale), *load, *watch, against=(*SHARED, "--against-seconds", 8))}


def minimum(laneway: Laneway, scale: Scale) -> Parts:
    models = three_robertas(scale)
    plan = laneway.call("plan", *models, *scale.dims())
    least = plan["minimum"]["bytes"]
    load = (*models, *scale.dims(scale.batch, scale.length), "--threads", 2, "--requests", 6, "--watch-memory")
    return {
        "minimum": laneway.bench(*load, "--memory-budget", least) | {"plan": plan},
        "less": laneway.bench(*load, "--memory-budget", least * 85 // 100),
    }


def new_shapes(laneway: Laneway, scale: Scale, model: Path, *dims: str) -> Parts:
    load = (*dims, "--requests", scale.shapes, "--seconds", 20)
    return {"all": laneway.bench(model, *load, against=(*SHARED, "--against-seconds", 3))}


def shapes(laneway: Laneway, scale: Scale) -> Parts:
    return new_shapes(laneway, scale, catalog.path(f"roberta{scale.suffix}"), *scale.dims())


def widths(laneway: Laneway, scale: Scale) -> Parts:
    model = derived.with_free_width(f"resnet50{scale.suffix}")
    return new_shapes(laneway, scale, model, "--dim", f"width={scale.widths}")


def priority(laneway: Laneway, scale: Scale) -> Parts:
    small = (catalog.path(f"mlp{scale.suffix}"), "--seconds", scale.seconds)
    beside = ("--beside", catalog.path(f"roberta{scale.suffix}"), "--beside-threads", scale.threads)
    return {
        "alone": laneway.bench(*small, against=SHARED),
        "normal": laneway.bench(*small, *beside, against=SHARED),
        "high": laneway.bench(*small, *beside, "--priority", "high"),
    }


@dataclass(frozen=True)
class Scenario:
    measure: Callable[[Laneway, Scale], Parts]
    judge: Callable[[Parts], Finding]


SCENARIOS = {
    "fixed-batch": Scenario(fixed_batch, findings.fixed_batch),
    "memory": Scenario(memory, findings.memory),
    "minimum": Scenario(minimum, findings.minimum),
    "shapes": Scenario(shapes, findings.new_shapes),
    "widths": Scenario(widths, findings.new_shapes),
    "priority": Scenario(priority, findings.priority),
}
