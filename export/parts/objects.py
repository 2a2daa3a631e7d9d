"""The 3D detector's networks, ready for export."""

from ...engines.parts.objects import CROP_PX, OBJECT_STAGES, OBJECTS
from ...engines.parts.part import Manifest
from ...models.checkpoint import OBJECTS_PREFIX, Checkpoint
from ...models.loading import object_modules
from ..exporter import Exporter, PartSource, Request, folded_halves, shipped_checkpoint, weights_id
from ..samples import scene_tensors

_CROP = CROP_PX, CROP_PX
_SAMPLES = {"images": (1, 64, 64), "crops": (2, *_CROP)}, {"images": (2, 160, 96), "crops": (3, *_CROP)}


def _source(given: Checkpoint, request: Request) -> PartSource:
    """The shipped networks, replaced by any in `given`."""
    has_all = all(given.part(f"{OBJECTS_PREFIX}.{name}") for name in OBJECT_STAGES)
    shipped = Checkpoint() if has_all else shipped_checkpoint(OBJECTS)
    checkpoint = Checkpoint(recipes=shipped.recipes | given.recipes)
    for name, module in object_modules(shipped.tensors | given.tensors).items():
        checkpoint.tensors |= folded_halves(module, f"{OBJECTS_PREFIX}.{name}")
    return PartSource(
        Manifest(part=OBJECTS.name, preset="edge", weights_id=weights_id(checkpoint.tensors), sides=["receiver"]),
        checkpoint,
        object_modules(checkpoint.tensors),
        lambda runners: [scene_tensors(runners, **shapes) for shapes in _SAMPLES],
    )


EXPORTER = Exporter([OBJECTS_PREFIX], _source, lambda checkpoint, manifest: object_modules(checkpoint.tensors))
