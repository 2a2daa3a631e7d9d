"""The 3D detector's networks, ready for export."""

from ...engines.parts.objects import OBJECT_STAGES, OBJECTS
from ...engines.parts.part import Manifest
from ...models.checkpoint import OBJECTS_PREFIX, Checkpoint
from ...models.loading import object_modules
from ..exporter import Exporter, PartSource, Request, folded_halves, shipped_checkpoint, weights_id
from ..samples import object_sample_tensors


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
        lambda runners: [object_sample_tensors(runners, 2, 64, 64), object_sample_tensors(runners, 3, 160, 96)],
    )


EXPORTER = Exporter([OBJECTS_PREFIX], _source, lambda checkpoint, manifest: object_modules(checkpoint.tensors))
