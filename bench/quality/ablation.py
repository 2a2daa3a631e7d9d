"""What each learned stage is worth: the link with it switched off, at equal bytes and with the same boxes."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...calibration.tables import fit_tables
from ...common.errors import chosen
from ...common.progress import tracked
from ...engines.backend import Backend
from ...engines.bundle.bundle import Bundle, array_bytes
from ...engines.parts.link import ENTROPY_TABLES
from ...engines.runner import Runner
from ...engines.stages import Stage
from ...export.exporter import TorchRunner
from ...models.link.codec import Codec
from ...runtime import Receiver, Transmitter
from ...runtime.codec.choice import require_block_codec
from ...runtime.detection.detector import detected
from ..clips import Clip, Score, score, stacked, through_link

_ENCODERS = ("global_encoder", "key_encoder")
_DECODERS = ("spynet", "global_decoder", "key_decoder", "fusion")
VARIANTS = {
    "all stages": (),
    "no key-area encoder": ("key_encoder",),
    "no encoders": _ENCODERS,
    "no SpyNet": ("spynet",),
    "no key-area decoder": ("key_decoder",),
    "no global decoder": ("global_decoder",),
    "no fusion": ("fusion",),
    "learned transform alone": (*_ENCODERS, *_DECODERS),
    "untrained linear path": ("analysis", "synthesis", *_ENCODERS, *_DECODERS),
}


@dataclass(frozen=True)
class Ablation:
    variant: str
    asked_ratio: float
    size_bytes: int
    score: Score


class _Without(Backend):
    """An untrained stage passes the linear path through, so it stands in for one that is switched off."""

    name = "ablation"

    def __init__(self, backend: Backend, stages: Sequence[str]) -> None:
        super().__init__(backend.bundle)
        untrained = Codec().eval().stages()
        # Untrained, it would give fusion random features.
        for weight in untrained["global_decoder"].parameters():
            weight.data.zero_()
        self._backend, self._untrained = backend, {name: untrained[name] for name in stages}

    def for_bundle(self, bundle: Bundle) -> Backend:
        return self._backend.for_bundle(bundle)

    def runner(self, stage: Stage) -> Runner:
        """Unchecked, since a stage that is switched off is meant to differ from the reference."""
        return self.load(stage)

    def load(self, stage: Stage) -> Runner:
        if stage.name not in self._untrained:
            return self._backend.runner(stage)
        return TorchRunner(stage, self._untrained[stage.name])


def ablate(
    clip: Clip, backend: Backend, ratios: Sequence[float], variants: Sequence[str] = tuple(VARIANTS)
) -> list[Ablation]:
    """A variant without the global encoder gets entropy tables fitted to this very clip, which favours it."""
    require_block_codec(backend.bundle, "the networks")
    variants = chosen("variant", variants, VARIANTS)
    boxes = detected(backend, clip.pairs)
    key_areas = clip.vehicles or [left for left, _ in boxes]
    originals, rows = clip.stacked(), []
    for variant in tracked("Trying each variant", variants):
        stages = VARIANTS[variant]
        changed = _Without(backend, stages)
        with tempfile.TemporaryDirectory() as folder:
            if "global_encoder" in stages:
                runners = changed.runners("transmitter")
                tables = fit_tables(runners, lambda: zip(clip.pairs, boxes, strict=True), len(boxes))
                changed.bundle = Bundle(Path(folder), backend.bundle.manifest.model_copy(deep=True))
                changed.bundle.write({ENTROPY_TABLES: array_bytes(vars(tables))})
            for ratio in ratios:
                ends = Transmitter(ratio=ratio, coding="independent", backend=changed), Receiver(backend=changed)
                frames, size_bytes = through_link(*ends, clip, boxes)
                scored = score(originals, list(map(stacked, frames)), key_areas)
                rows.append(Ablation(variant, ratio, size_bytes, scored))
    return sorted(rows, key=lambda row: row.asked_ratio)
