"""The detector, ready for export: ours, one that was taught, or one of someone else's design."""

from torch import nn

from ...engines.detectors.opening import read_detector
from ...engines.parts.detector import (
    DETECTOR,
    GENERAL_CLASSES,
    ROAD_CLASSES,
    STAGE,
    USUAL_INPUT_PIXELS,
    DetectorManifest,
)
from ...models.checkpoint import Checkpoint, CheckpointError
from ...models.loading import detector_module
from ..exporter import Exporter, PartSource, Request, folded_halves, shipped_checkpoint, weights_id
from ..samples import scene_tensors

_SETTINGS = ("classes", "left_out", "sure_score", "input_pixels")


def _source(given: Checkpoint, request: Request) -> PartSource:
    """The one that the user named, or the one in `given`, or else the shipped one."""
    if request.detector:
        return _imported(request)
    chosen = given if given.tensors else shipped_checkpoint(DETECTOR)
    checkpoint = Checkpoint(folded_halves(detector_module(chosen), STAGE), chosen.recipes)
    settings = {key: value for key, value in (chosen.recipes.get(STAGE) or {}).items() if key in _SETTINGS}
    if "classes" in settings:
        settings.setdefault("input_pixels", USUAL_INPUT_PIXELS)
    if settings.setdefault("classes", ROAD_CLASSES) == list(GENERAL_CLASSES):
        settings.setdefault("left_out", GENERAL_CLASSES[-1:])
    try:
        manifest = DetectorManifest(weights_id=weights_id(checkpoint.tensors), sides=["transmitter"], **settings)
    except ValueError as error:
        raise CheckpointError(f"The checkpoint's detector has settings that cannot be: {settings}.") from error
    return PartSource(
        manifest,
        checkpoint,
        _modules(checkpoint, manifest),
        lambda runners: [scene_tensors(runners, images=shape) for shape in ((1, 96, 64), (3, 160, 96))],
    )


def _imported(request: Request) -> PartSource:
    from ...engines.detectors.files import refusing  # The PyTorch backend has no use for these slow imports.
    from ..user_stages import ready_for_calibration

    assert request.detector
    read = read_detector(request.detector)
    with refusing(request.detector):
        graph = ready_for_calibration(read.graph(STAGE, "fp32"))
    manifest = read.manifest.model_copy(update={"files": {}})
    return PartSource(manifest, Checkpoint(), {STAGE: graph}, lambda runners: [read.reference()])


def _modules(checkpoint: Checkpoint, manifest: DetectorManifest) -> dict[str, nn.Module]:
    return {STAGE: detector_module(checkpoint)}


EXPORTER = Exporter([STAGE], _source, _modules, options=["detector"])
