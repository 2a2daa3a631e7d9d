"""Hugging Face's detectors, small and with random weights, against that library's own decoding of their outputs."""

import json

import numpy as np
import pytest
import torch
from semlink.engines.detectors.opening import read_detector
from semlink.export.importers.hub import convert
from semlink.runtime import SemlinkError
from semlink.runtime.detection.detector import open_detector

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore")]
NAMES, WIDTH, HEIGHT = ["forklift", "pallet", "dog"], 128, 96
MEAN, SPREAD = [0.6, 0.4, 0.2], [0.2, 0.3, 0.4]


def small_network(family):
    torch.manual_seed(0)
    sizes = {
        "num_queries": 10,
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "id2label": dict(enumerate(NAMES)),
    }
    sizes |= {f"{end}_ffn_dim": 32 for end in ("encoder", "decoder")}
    stages = ["stage4"] if family == "Detr" else ["stage2", "stage3", "stage4"]
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16] * 4, depths=[1] * 4, out_features=stages)
    if family != "Detr":
        sizes |= {"encoder_hidden_dim": 32, "encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3}
    config = getattr(transformers, f"{family}Config")(backbone_config=backbone, **sizes)
    network = getattr(transformers, f"{family}ForObjectDetection")(config).eval()
    # As they start, they give every query and every picture the same answer.
    for weight in network.parameters():
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight, nonlinearity="linear")
    return network


def saved(network, folder):
    network.save_pretrained(folder)
    settings = {"size": {"width": WIDTH, "height": HEIGHT}, "image_mean": MEAN, "image_std": SPREAD}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize("family", ["Detr", "RTDetr", "DFine"])
def test_a_models_folder_gives_the_scores_and_boxes_that_pytorch_does(tmp_path, family):
    network = small_network(family)
    folder = saved(network, tmp_path / "model")
    # The first goes the whole way, through a process of its own.
    if family != "Detr":
        convert(str(folder), folder / "onnx", None)
    detector = open_detector(folder)
    images = read_detector(folder).reference()["images"]
    with torch.no_grad():
        theirs = network(torch.tensor((images / 255 - MEAN) / SPREAD).float().permute(0, 3, 1, 2))
    scores = theirs.logits.softmax(-1)[..., :-1] if family == "Detr" else theirs.logits.sigmoid()
    boxes = transformers.image_transforms.center_to_corners_format(theirs.pred_boxes) * torch.tensor(
        [WIDTH, HEIGHT] * 2
    )
    ours = detector.runner({"images": images})
    assert list(detector.classes.used) == NAMES
    np.testing.assert_allclose(ours["scores"], scores, atol=2e-3)
    np.testing.assert_allclose(ours["boxes"], boxes, atol=0.1)
    assert np.abs(detector.runner({"images": images[..., ::-1].copy()})["scores"] - ours["scores"]).max() > 0.01


def test_the_classes_of_an_export_that_ranks_its_scores_are_counted_in_its_graph(tmp_path):
    class Ranked(torch.nn.Module):
        """It has the inputs and outputs of RT-DETR's and D-FINE's own scripts."""

        def forward(self, images, sizes):
            scores, places = (images[:, 0, :4, :80].flatten(1)).topk(5)
            queries = places // 80
            return (
                places - queries * 80,
                queries[..., None] + sizes.repeat(1, 2)[:, None] * torch.tensor([0.1, 0.1, 1, 1]),
                scores,
            )

    names = {"input_names": ["images", "orig_target_sizes"], "output_names": ["labels", "boxes", "scores"]}
    inputs = torch.zeros(1, 3, HEIGHT, WIDTH), torch.tensor([[WIDTH, HEIGHT]])
    torch.onnx.export(Ranked(), inputs, tmp_path / "own.onnx", opset_version=16, dynamo=False, **names)
    view = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    view[0, 2, 0] = 255
    (box,) = open_detector(tmp_path / "own.onnx")(view)
    assert (box.label, box.corners) == ("car", pytest.approx((12.8, 9.6, WIDTH, HEIGHT)))


def test_a_model_that_is_no_detector_is_refused(tmp_path):
    with pytest.raises(SemlinkError, match="no Hugging Face detection model"):
        convert(str(saved(small_network("Detr").model.backbone.model, tmp_path)), tmp_path / "out", None)
