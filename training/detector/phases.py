"""Training the transmitter's detector and the 3D finder's proposer."""

from collections.abc import Sequence
from dataclasses import replace

import huggingface_hub
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ...common.cores import core_count
from ...common.errors import SemlinkError
from ...engines.parts.detector import ROAD_CLASSES
from ...models.checkpoint import Checkpoint, CheckpointError
from ...models.detector import Detector
from ...models.general_detector import BACKBONE, GeneralDetector
from ...models.loading import load_weights
from ..loop import Phase, computing_in, quickest_dtype
from .equalising import equalise, round_weights
from .labels import Example
from .loss import detection_loss
from .mosaics import Mosaics

_BATCHES = {"cpu": (8, 256), "cuda": (160, 320)}
"""How many pictures, and their side in pixels."""
_BACKBONE_RATE, _HEAD_RATE = 4e-4, 2e-3
_WEIGHT_DECAY = 0.1
_EQUALISING_BATCHES = 4

Sets = Sequence[Sequence[Example]]


def started_detector(classes: Sequence[str], start: Checkpoint) -> GeneralDetector:
    """From the detector in `start`, whose classes of the same name go on, or with none from the published backbone."""
    detector = GeneralDetector(classes)
    if not start.tensors:
        try:
            detector.backbone.start_from(load_file(huggingface_hub.hf_hub_download(BACKBONE, "model.safetensors")))
        except OSError as error:
            raise SemlinkError(f"Cannot fetch the backbone {BACKBONE} from huggingface.co: {error}") from error
        return detector
    if not (known := start.recipes.get("detector", {}).get("classes")):
        raise CheckpointError("--init holds no detector of this release's design. Leave it out to start afresh.")
    earlier = GeneralDetector(known)
    load_weights(earlier, start.tensors, "detector.")
    tensors, fresh = earlier.state_dict(), detector.state_dict()
    for name in ("head.classes.weight", "head.classes.bias"):
        rows = [
            tensors[name][known.index(each)] if each in known else fresh[name][row] for row, each in enumerate(classes)
        ]
        tensors[name] = torch.stack(rows)
    detector.load_state_dict(tensors)
    return detector


def detector_phase(detector: GeneralDetector, sets: Sets, steps: int, device: torch.device) -> Phase:
    """The backbone learns gently, so that it keeps what it knew of things that these pictures do not show.

    On a CPU its first layers stay as they are, which saves a third of a step's time.
    """
    learning = detector.backbone if device.type == "cuda" else detector.backbone.blocks[1:]
    rates = [(learning, _BACKBONE_RATE), (detector.head, _HEAD_RATE)]
    phase = _phase("detector", detector, detector.class_names, rates, sets, steps, device)

    def finish() -> None:
        batches = [phase.draw(np.random.default_rng(seed))[0] for seed in range(_EQUALISING_BATCHES)]
        equalise(detector, images := torch.cat(batches).to(device))
        round_weights(detector, images)

    return replace(phase, finish=finish)


def proposer_phase(proposer: Detector, sets: Sets, steps: int, device: torch.device) -> Phase:
    return _phase("proposer", proposer, ROAD_CLASSES, [(proposer, _HEAD_RATE)], sets, steps, device)


def _phase(
    name: str,
    network: Detector | GeneralDetector,
    classes: Sequence[str],
    rates: Sequence[tuple[nn.Module, float]],
    sets: Sets,
    steps: int,
    device: torch.device,
) -> Phase:
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    count, side_px = _BATCHES[device.type]
    mosaics, is_gpu = Mosaics(sets, classes, side_px), device.type == "cuda"
    dtype = torch.bfloat16 if is_gpu else quickest_dtype(device)

    def draw(generator: np.random.Generator) -> list[Tensor]:
        return list(map(torch.from_numpy, mosaics.batch(count, generator)))

    def loss(batch: list[Tensor]) -> Tensor:
        images, objects = (each.to(device, non_blocking=True) for each in batch)
        with computing_in(dtype, device.type):
            logits, edges_px = network.logits_and_edges(images)
        return detection_loss(logits.float(), edges_px.float(), objects)

    workers = max(0, core_count() - 2) if is_gpu else 0
    by_muon = [part for part, _ in rates]
    return Phase(name, steps, rates, loss, _WEIGHT_DECAY, by_muon=by_muon, muon_dtype=dtype, draw=draw, workers=workers)
