"""A second judge that this project did not train: DETR (Carion et al., 2020), which finds COCO's cars in 2D."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.utils import fuse_conv_bn_weights

from ...common.errors import SemlinkError
from ...common.files import staged
from ...runtime.objects import Object3D
from ...runtime.values.calibration import Calibration
from ...runtime.values.frames import Image
from .search import fingerprint

MODEL = "facebook/detr-resnet-50"
_LEAST_SCORE = 0.05
_NORM_EPSILON = 1e-5
_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SHORT_SIDE_PX, _LONG_SIDE_PX = 800, 1333
"""The size that it was trained to test at, whichever side reaches its limit first."""


class Detr:
    """A finder that looks at the left view alone. `model` is the hub's name, or a folder with a copy of its files."""

    def __init__(self, model: str = MODEL, cache: Path | None = None) -> None:
        self._cache = cache
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            config: Any = transformers.DetrConfig.from_pretrained(model)
            config.backbone_config = transformers.ResNetConfig.from_dict({"out_features": ["stage4"]})
            loaded: Any = transformers.DetrForObjectDetection.from_pretrained(
                model, config=config, key_mapping=_backbone_names(), output_loading_info=True
            )
        except (OSError, ValueError, RuntimeError) as error:
            raise SemlinkError(f"Cannot load DETR from {model}. Give {MODEL}, or a folder with its files.") from error
        self._network, loading = loaded
        if loading["missing_keys"] or "car" not in (config.label2id or ()):
            raise SemlinkError(f"{model} is not a DETR with a ResNet-50 and a class 'car', as {MODEL} is.")
        self._car = int(config.label2id["car"])
        head = self._network.class_labels_classifier.weight.detach().numpy()
        self._identity = fingerprint([head])
        _fold_normalisations(self._network)

    def __call__(self, left: Image, right: Image, calibration: Calibration | None = None, /) -> list[Object3D]:
        path = self._cache and self._cache / "judged" / f"{fingerprint([left], self._identity)}.json"
        if path and path.exists():
            try:
                return [Object3D("Car", score, box) for score, box in json.loads(path.read_text())]
            except ValueError as error:
                raise SemlinkError(f"{path} is damaged. Delete it: it is only a cache.") from error
        cars = self._cars(left)
        if path:
            with staged(path) as scratch:
                scratch.write_text(json.dumps([(car.score, car.left_box) for car in cars]))
        return cars

    @torch.inference_mode()
    def _cars(self, view: Image) -> list[Object3D]:
        size = np.array(view.shape[:2])
        fitted = np.rint(size * min(_SHORT_SIDE_PX / size.min(), _LONG_SIDE_PX / size.max())).astype(int).tolist()
        pixels = (torch.tensor(view) / 255 - torch.tensor(_IMAGENET_MEAN)) / torch.tensor(_IMAGENET_SPREAD)
        pixels = torch.nn.functional.interpolate(
            pixels[None].permute(0, 3, 1, 2), fitted, mode="bilinear", antialias=True
        )
        outputs = self._network(pixel_values=pixels.contiguous(memory_format=torch.channels_last))
        scores = outputs.logits[0].softmax(-1)[:, self._car].numpy()
        middles, sides = np.split(outputs.pred_boxes[0].numpy(), 2, axis=1)
        boxes = np.hstack([middles - sides / 2, middles + sides / 2]).clip(0, 1) * np.tile(size[::-1], 2)
        return [
            Object3D("Car", score, box)
            for score, box in zip(scores, boxes, strict=True)
            if score >= _LEAST_SCORE and (box[:2] < box[2:]).all()
        ]


def _fold_normalisations(network: torch.nn.Module) -> None:
    """Each goes into the convolution before it, which saves an eighth of the time."""
    layers: list[Any] = [layer for layer in network.modules() if hasattr(layer, "normalization")]
    for layer in layers:
        convolution, norm = layer.convolution, layer.normalization
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight, None, norm.running_mean, norm.running_var, _NORM_EPSILON, norm.weight, norm.bias
        )
        layer.normalization = torch.nn.Identity()
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _backbone_names() -> dict[str, str]:
    """From timm's ResNet-50 to the same network in transformers, since timm would bring torchvision with it."""
    names = {}
    for place, (theirs, ours) in enumerate((("conv", "convolution"), ("bn", "normalization"))):
        names[rf"model\.{theirs}1\."] = f"model.embedder.embedder.{ours}."
        for stage in range(4):
            old, new = rf"model\.layer{stage + 1}\.(\d+)", rf"model.encoder.stages.{stage}.layers.\1"
            names[rf"{old}\.downsample\.{place}\."] = f"{new}.shortcut.{ours}."
            names |= {rf"{old}\.{theirs}{layer + 1}\.": f"{new}.layer.{layer}.{ours}." for layer in range(3)}
    return names
