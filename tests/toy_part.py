"""A fifth part, whole: two networks that blur a view and sharpen it again, and their three declarations."""

import numpy as np
import torch
from semlink.calibration.trials import QualityTrials
from semlink.engines.chains import Chain
from semlink.engines.parts.link import per
from semlink.engines.parts.part import Layout, Manifest, Part, by_name
from semlink.engines.stages import Stage
from semlink.export.exporter import Exporter, PartSource, weights_id
from semlink.models.checkpoint import Checkpoint
from semlink.runtime.support.psnr import psnr_db
from torch import nn

VIEWS, BLURRED, DETAIL, SHARP = (per("pixel", name, 3) for name in ("views", "blurred", "detail", "sharp"))
STAGES = by_name(
    Stage("blur", "transmitter", (VIEWS,), (BLURRED,)),
    Stage("find_detail", "receiver", (BLURRED,), (DETAIL,)),
    Stage("sharpen", "receiver", (DETAIL,), (SHARP,)),
)


class ToyLayout(Layout):
    stages = STAGES
    chains = (Chain.of("restore", STAGES["find_detail"], STAGES["sharpen"]),)

    def usual_lengths(self, stage, pairs, size):
        return {"batch": 2 * pairs, "pixel_columns": size[0], "pixel_rows": size[1]}


class Filter(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, 3, padding=1)

    def forward(self, pixels):
        return super().forward(pixels.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def modules(checkpoint, manifest=None):
    networks = nn.ModuleDict({name: Filter() for name in STAGES}).eval()
    networks.load_state_dict(checkpoint.part("toy"))
    return dict(networks)


def source(given, request):
    def sample(runners, *shape):
        tensors = {"views": np.random.default_rng(0).uniform(0, 255, (*shape, 3)).astype(np.float32)}
        for runner in runners.values():
            tensors |= runner(tensors)
        return tensors

    manifest = Manifest(part="toy", preset="edge", weights_id=weights_id(given.tensors))
    return PartSource(manifest, given, modules(given), lambda own: [sample(own, 2, 64, 64), sample(own, 4, 72, 80)])


class ToyTrials(QualityTrials):
    def score_db(self, runners):
        views = np.stack([view for pair in self.footage.pairs for view in (pair.left, pair.right)])
        sharp = runners.chains["restore"](runners["blur"]({"views": views.astype(np.float32)}))["sharp"]
        return psnr_db(views, sharp.clip(0, 255).astype(np.uint8))


def checkpoint():
    kernel = torch.eye(3)[..., None, None] * torch.tensor([[1, 1, 1], [1, 8, 1], [1, 1, 1]]) / 16
    layer = {"weight": kernel, "bias": torch.zeros(3)}
    return Checkpoint({f"toy.{stage}.{name}": tensor for stage in STAGES for name, tensor in layer.items()})


TOY = Part("toy", "toy filter", lambda manifest: ToyLayout())
EXPORTER = Exporter(["toy"], source, modules)
