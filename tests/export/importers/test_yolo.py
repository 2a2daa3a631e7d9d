"""A user's detector. These graphs have YOLO's inputs and outputs, and see one thing: a red square."""

import numpy as np
import onnx
import pytest
import torch
from semlink.calibration.calibrate import calibrate
from semlink.calibration.parts.link import LinkTrials
from semlink.engines.bundle.bundle import Bundle
from semlink.export.bundling import export_parts
from semlink.export.importers.yolo import import_yolo
from semlink.runtime import Receiver, SemlinkError, StereoPair, Transmitter
from support import built_with_rtx, pushed, stereo_pair
from torch.nn import functional

WIDTH, HEIGHT, CAR, BOX_PX = 256, 128, 2, 16
STRIDES = (8, 16, 32)


class RedSquares(torch.nn.Module):
    def __init__(self, version, classes=80):
        super().__init__()
        self.version, self.scores = version, torch.nn.Conv2d(3, classes, 1)
        self.scores.weight.data.zero_()[CAR, :, 0, 0] = torch.tensor([40.0, -40.0, -40.0])
        self.scores.bias.data.fill_(-34)
        centres = [(x + s / 2, y + s / 2) for s in STRIDES for y in range(0, HEIGHT, s) for x in range(0, WIDTH, s)]
        self.register_buffer("boxes", torch.tensor([[(*centre, BOX_PX, BOX_PX) for centre in centres]]))

    def forward(self, images):
        scores = torch.cat([self.scores(functional.avg_pool2d(images, s)).flatten(2) for s in STRIDES], 2).sigmoid()
        if self.version == 8:
            return torch.cat([self.boxes.transpose(1, 2), scores], 1)
        return torch.cat([self.boxes, scores[:, CAR, :, None], scores.transpose(1, 2)], 2).repeat(1, 3, 1)


def write_yolo(path, version, opset=17, classes=80, names=None, dtype=torch.float32):
    images = torch.zeros(1, 3, HEIGHT, WIDTH, dtype=dtype)
    torch.onnx.export(RedSquares(version, classes).to(dtype), (images,), path, opset_version=opset, dynamo=False)
    if names:
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {"names": str(dict(enumerate(names)))})
        onnx.save(model, path)
    return path


def marked_pair():
    """Twice the detector's width and less than twice its height, so that it is scaled and padded."""
    pair = stereo_pair(512, 192)
    left, right = pair.left // 2, pair.right // 2
    left[64:80, 128:144] = right[64:80, 96:112] = (255, 0, 0)
    return StereoPair(left, right)


pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize(("version", "opset", "dtype"), [(5, 12, torch.float16), (8, 20, torch.float32)])
def test_its_boxes_arrive_in_the_frames_own_pixels(tmp_path, monkeypatch, version, opset, dtype):
    # The codec's gate has tests of its own, and its search would take most of this one's time.
    monkeypatch.setattr(LinkTrials, "cost", lambda trials, candidates: 0.0)
    bundle, pair = tmp_path / "bundle", marked_pair()
    export_parts(bundle, detector=write_yolo(tmp_path / "yolo.onnx", version, opset, dtype=dtype), part="link")
    calibrate(Bundle.open(bundle), [pair])
    (frame,) = pushed(Receiver(), Transmitter(bundle=bundle).encode(pair.left, pair.right))
    for (box,), centre_x in zip(frame.boxes, (136, 104), strict=True):
        assert box.label == "car"
        np.testing.assert_allclose(
            (box.x0, box.y0, box.x1, box.y1), np.add((centre_x, 72) * 2, (-17, -17, 17, 17)), atol=1.5
        )
    assert "detector" in built_with_rtx(bundle, "int8", "--side", "transmitter")


def test_a_users_own_classes_keep_their_names(tmp_path):
    path = write_yolo(tmp_path / "yolo.onnx", 8, classes=3, names=["Pedestrian", "Pallet", "CAR"])
    assert import_yolo(path).layout.labels == ["Pedestrian", "Pallet", "CAR"]


@pytest.mark.parametrize(("names", "cause"), [(None, "no `names`"), (["person"], "a box has 56 values")])
def test_scores_of_unknown_meaning_are_refused(tmp_path, names, cause):
    with pytest.raises(SemlinkError, match=cause):
        import_yolo(write_yolo(tmp_path / "yolo.onnx", 8, classes=52, names=names))


def test_another_file_is_refused(tmp_path):
    for content in (b"", b"PK\x03\x04 a zip", Bundle.open().graph("analysis", "fp32")):
        (tmp_path / "other.onnx").write_bytes(content)
        with pytest.raises(SemlinkError, match="is not a YOLO detector"):
            import_yolo(tmp_path / "other.onnx")
