"""Which layers go how low."""

import bisect
from collections.abc import Callable, Iterable, Sequence

import numpy as np

import laneway
from laneway._quantizer.calibration import Calibration
from laneway._quantizer.errors import Judge, is_real, relative_error
from laneway._quantizer.graph import Layer, Width
from laneway._quantizer.rewriting import Imitation, Mix
from laneway._quantizer.samples import Sample, Tensors

_SAMPLES_FOR_SENSITIVITY = 3
_MOST_SENSITIVE = 1e3


class Search:
    """Small errors add up by their squares. So widening the layer that loses most for the time that it saves, again
    and again, gives a ladder of mixes from the fastest to float32."""

    def __init__(
        self, calibration: Calibration, imitation: Imitation, model: laneway.Model, samples: Sequence[Sample]
    ) -> None:
        self._profiles, self._imitation, self._model, self._samples = calibration.profiles, imitation, model, samples
        self.sensitivities: dict[tuple[Layer, Width], float] = {}
        self.ladder: list[Mix] = []

    def _run(self, sample: Sample, mix: Mix) -> Tensors:
        return self._model.run(sample.feeds | self._imitation.switches_for(mix))

    def seconds(self, mix: Mix) -> float:
        return sum(profile.seconds(layer, mix[layer]) for layer, profile in self._profiles.items())

    def build_ladder(
        self, tracked: Callable[[Sequence[tuple[Layer, Width]], str], Iterable[tuple[Layer, Width]]]
    ) -> None:
        wide = dict.fromkeys(self._profiles, Width.FLOAT32)
        few = self._samples[:_SAMPLES_FOR_SENSITIVITY]
        exact = [self._run(sample, wide) for sample in few]
        watched = [name for name, x in few[0].expected.items() if is_real(x)] or self._imitation.last_products
        choices = [
            (layer, width)
            for layer, profile in self._profiles.items()
            for width in (Width.INT8, Width.FP8, Width.FP16)
            if width not in profile.obstacles
        ]
        for layer, width in tracked(choices, "sensitivities"):
            results = (self._run(sample, wide | {layer: width}) for sample in few)
            errors = [
                max(relative_error(wanted[name], got[name]) for name in watched)
                for wanted, got in zip(exact, results, strict=True)
            ]
            self.sensitivities[layer, width] = float(np.sqrt(np.mean(np.square(np.minimum(errors, _MOST_SENSITIVE)))))

        def wider(layer: Layer, than: Width | None) -> Width:
            now = self.sensitivities.get((layer, than), np.inf) if than is not None else np.inf
            choices = (width for width in Width if than is None or width > than)
            return next(
                (width for width in choices if self.sensitivities.get((layer, width), np.inf) < now), Width.FLOAT32
            )

        def worth_of_widening(layer: Layer) -> float:
            now, then = mix[layer], wider(layer, mix[layer])
            removed = self.sensitivities[layer, now] ** 2 - self.sensitivities.get((layer, then), 0) ** 2
            return removed / max(
                self._profiles[layer].seconds(layer, then) - self._profiles[layer].seconds(layer, now), 1e-18
            )

        mix = {layer: wider(layer, None) for layer in self._profiles}
        while narrow := [layer for layer, width in mix.items() if width != Width.FLOAT32]:
            self.ladder.append(dict(mix))
            layer = max(narrow, key=worth_of_widening)
            mix[layer] = wider(layer, mix[layer])

    def first_rung_inside(self, judge: Judge, margin: float, start: int) -> int:
        """The ladder's length if there is none."""

        def is_inside(mix: Mix) -> bool:
            return judge.accepts(judge.measure((sample, self._run(sample, mix)) for sample in self._samples), margin)

        return bisect.bisect_left(self.ladder, True, start, key=is_inside)

    def reason_for(self, layer: Layer, width: Width) -> str:
        """Why it is no narrower."""
        obstacles = self._profiles[layer].obstacles
        reasons = (
            obstacles.get(lower) or f"in {lower} it alone gives {self.sensitivities[layer, lower]:.2g}"
            for lower in Width
            if lower < width
        )
        return "; ".join(dict.fromkeys(reasons))
