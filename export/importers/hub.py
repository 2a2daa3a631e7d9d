"""A program that writes a Hugging Face detection model as ONNX, beside its settings: NAME FOLDER [WIDTH HEIGHT]."""

import json
import sys
from pathlib import Path
from typing import Any

from ...common.errors import SemlinkError, needs_extra
from ...engines.detectors.files import input_size
from ...engines.detectors.opening import HUB_GRAPH

_OPSET = 17
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


def load_network(name: str) -> Any:
    """Neither a pickle nor a model's own code is ever run."""
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        theirs, renamed = getattr(config, "backbone_config", None), None
        depths = _RESNET_DEPTHS.get(getattr(theirs, "backbone", ""))
        if depths and config.model_type == "detr" and getattr(theirs, "output_stride", None) is None:
            config.backbone_config = transformers.ResNetConfig.from_dict({"depths": depths, "out_features": ["stage4"]})
            renamed = _backbone_names()
        network, loading = transformers.AutoModelForObjectDetection.from_pretrained(
            name,
            config=config,
            key_mapping=renamed,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation="eager",
            output_loading_info=True,
        )
    except (OSError, ValueError, ImportError) as error:
        cause = " ".join(str(error).split())[:300]
        raise SemlinkError(f"{name} is no file here, and no Hugging Face detection model: {cause}") from error
    if missing := sorted(loading["missing_keys"]):
        raise SemlinkError(f"{name} is no whole detector: it has no weights for {missing[0]}.")
    return network


def _backbone_names() -> dict[str, str]:
    """From timm's ResNet to the same network in transformers, since timm would bring torchvision with it."""
    names = {}
    for place, (theirs, ours) in enumerate((("conv", "convolution"), ("bn", "normalization"))):
        names[rf"model\.{theirs}1\."] = f"model.embedder.embedder.{ours}."
        for stage in range(4):
            old, new = rf"model\.layer{stage + 1}\.(\d+)", rf"model.encoder.stages.{stage}.layers.\1"
            names[rf"{old}\.downsample\.{place}\."] = f"{new}.shortcut.{ours}."
            names |= {rf"{old}\.{theirs}{layer + 1}\.": f"{new}.layer.{layer}.{ours}." for layer in range(3)}
    return names


def convert(name: str, folder: Path, view_size: tuple[int, int] | None) -> None:
    with needs_extra("train", "A Hugging Face model"):
        import torch
        import transformers

    class Outputs(torch.nn.Module):
        def __init__(self, network: Any) -> None:
            super().__init__()
            self.network = network

        def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            outputs = self.network(pixel_values=pixel_values)
            return outputs.logits, outputs.pred_boxes

    network, processor = load_network(name), transformers.ImageProcessingMixin.get_image_processor_dict(name)[0]
    if isinstance(processor["size"], int):
        processor["size"] = {"shortest_edge": processor["size"]}
    width, height = input_size(processor, view_size)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"id2label": network.config.id2label}))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    with torch.no_grad():
        torch.onnx.export(
            Outputs(network.float()).eval(),
            (torch.zeros(1, 3, height, width),),
            folder / HUB_GRAPH,
            input_names=["pixel_values"],
            output_names=["logits", "pred_boxes"],
            opset_version=_OPSET,
            dynamo=False,
        )


if __name__ == "__main__":
    model, out, *size = sys.argv[1:]
    try:
        convert(model, Path(out), (int(size[0]), int(size[1])) if size else None)
    except Exception as error:  # Whoever started this shows the last line, and PyTorch's errors share no narrower base.
        cause = str(error).strip().partition("\n")[0]
        sys.exit(cause if isinstance(error, SemlinkError) else f"{model} could not be converted to ONNX: {cause}")
