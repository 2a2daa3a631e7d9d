"""The detector as a part: a user's own, one that was taught, and one in a bundle of an earlier release."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from semlink.calibration.calibrate import calibrate
from semlink.calibration.parts.detector import DetectorTrials
from semlink.calibration.trials import Footage
from semlink.calibration.verify import verify
from semlink.engines.backend import backend_for
from semlink.engines.bundle.bundle import CHECKPOINT, REFERENCE_TENSORS, Bundle, array_bytes, graph_file, open_parts
from semlink.engines.bundle.packing import pack_sides
from semlink.engines.parts.detector import DETECTOR
from semlink.engines.parts.objects import OBJECTS
from semlink.export.bundling import export_detector, export_parts
from semlink.models.checkpoint import Checkpoint
from semlink.models.detector import Detector
from semlink.models.general_detector import GeneralDetector
from semlink.runtime import Receiver, SemlinkError, StereoPair, Transmitter
from semlink.runtime.detection.detector import open_detector
from support import built_with_rtx, pushed, semlink_here, stereo_pair
from torch.nn import functional

WIDTH, HEIGHT, CAR, BOX_PX = 256, 128, 2, 16
STRIDES = (8, 16, 32)


class RedSquares(torch.nn.Module):
    """A test double with YOLO's inputs and outputs, which sees one thing: a red square."""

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
def test_a_users_file_goes_to_int8_and_its_boxes_arrive_in_the_frames_own_pixels(tmp_path, version, opset, dtype):
    bundle, pair = tmp_path / "bundle", marked_pair()
    export_parts(bundle, detector=write_yolo(tmp_path / "yolo.onnx", version, opset, dtype=dtype), part="detector")
    calibrate(Bundle.open(bundle, DETECTOR), [pair])
    transmitter = Transmitter(detector=bundle)
    assert transmitter.report()["stage_precisions"]["detector"] == "int8"
    (frame,) = pushed(Receiver(), transmitter.encode(pair.left, pair.right))
    for (box,), centre_x in zip(frame.boxes, (136, 104), strict=True):
        assert box.label == "car"
        np.testing.assert_allclose(
            (box.x0, box.y0, box.x1, box.y1), np.add((centre_x, 72) * 2, (-17, -17, 17, 17)), atol=1.5
        )
    assert built_with_rtx(bundle, "int8", part="detector") == ["detector"]


def test_the_gate_sees_a_detector_go_blind_however_small_its_objects(tmp_path):
    export_parts(tmp_path / "own", detector=write_yolo(tmp_path / "yolo.onnx", 8), part="detector")
    trials = DetectorTrials(Bundle.open(tmp_path / "own", DETECTOR), Footage([marked_pair()]))
    seeing = trials.fp32["detector"]
    assert trials.cost({"detector": seeing}) == 0
    assert trials.cost({"detector": lambda tensors: seeing({"images": tensors["images"] // 2})}) == pytest.approx(1)


def test_an_engine_that_has_lost_its_scores_is_refused_when_it_loads(tmp_path):
    export_parts(tmp_path / "own", detector=write_yolo(tmp_path / "yolo.onnx", 8), part="detector")
    bundle = Bundle.open(tmp_path / "own", DETECTOR)
    reference = bundle.arrays(REFERENCE_TENSORS)
    reference["images"][:], reference["scores"][:] = 0, 0
    reference["scores"][0, 0, CAR] = 0.2
    bundle.write({REFERENCE_TENSORS: array_bytes(reference)})
    with pytest.raises(SemlinkError, match="gives a wrong 'scores'"):
        open_detector(tmp_path / "own")


def test_another_file_is_refused(tmp_path):
    for content in (b"", b"PK\x03\x04 a zip", Bundle.open().graph("analysis", "fp32")):
        (tmp_path / "other.onnx").write_bytes(content)
        with pytest.raises(SemlinkError, match="is not a detector"):
            export_parts(tmp_path / "own", detector=tmp_path / "other.onnx", part="detector")


def checkpoint_of(network, **recipe):
    return Checkpoint(network.state_dict(prefix="detector."), {"detector": recipe})


@pytest.mark.long
@pytest.mark.parametrize(
    ("classes", "used"), [(["animal", "pallet"], 2), (["vehicle", "person", "cyclist", "animal"], 3)]
)
def test_a_taught_detector_keeps_its_classes_and_stores_its_weights_once(tmp_path, classes, used):
    (tmp_path / "sheet.jpg").touch()
    bundle = export_detector(checkpoint_of(GeneralDetector(classes), classes=classes), tmp_path)
    assert len(bundle.read(graph_file("detector", "fp32"))) < len(bundle.read(CHECKPOINT)) / 10
    assert list(open_detector(tmp_path).classes.used) == classes[:used]
    semlink_here("build", tmp_path, "--target", "orin-nano", "--out", tmp_path / "board")
    assert list(open_detector(tmp_path / "board", classes="all").classes.used) == classes


def lodged(folder, graph, reference, **fields):
    """The link's folder as release 0.3 wrote it, with the detector among its own stages."""
    link = Bundle.open(folder)
    link.write(
        {
            graph_file("detector", "fp32"): graph,
            REFERENCE_TENSORS: array_bytes(link.arrays(REFERENCE_TENSORS) | reference),
        }
    )
    manifest = json.loads((folder / "manifest.json").read_text()) | {"precisions": {}} | fields
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_an_earlier_bundle_keeps_the_detector_that_its_checkpoint_gives(bundle_copy, tmp_path):
    sure_of_people = Detector()
    sure_of_people.classes.bias.data[1] = 4
    checkpoint_of(sure_of_people, steps=1).save(tmp_path / "weights")
    export_parts(tmp_path / "new", [tmp_path / "weights"], part="detector")
    made, pair = Bundle.open(tmp_path / "new", DETECTOR), stereo_pair()
    lodged(bundle_copy, made.graph("detector", "fp32"), made.arrays(REFERENCE_TENSORS))
    shutil.rmtree(tmp_path / "new")

    def labels(folder):
        return {box.label for box in Transmitter(bundle=folder).key_areas.start(pair.left, pair.right, 0)()[0]}

    assert labels(bundle_copy) == {"person"}
    for part in open_parts(bundle_copy).values():
        pack_sides(part, ["transmitter"], tmp_path / "board")
    assert labels(tmp_path / "board") == {"person"}
    link = Bundle.open(bundle_copy).manifest
    calibrate(Bundle.open(bundle_copy, DETECTOR), [pair])
    assert (Bundle.open(bundle_copy).manifest, labels(bundle_copy)) == (link, {"person"})
    assert [check.passed for check in verify(backend_for(Bundle.open(bundle_copy, DETECTOR)))] == [True, True]


def test_an_earlier_bundle_keeps_its_yolo_and_that_ones_labels(bundle_copy, tmp_path):
    class Wrapped(RedSquares):
        def forward(self, images):
            return super().forward(images.float().permute(0, 3, 1, 2) / 255)

    network, images = Wrapped(5, 3), torch.zeros(1, HEIGHT, WIDTH, 3, dtype=torch.uint8)
    names = {"input_names": ["images"], "output_names": ["detections"]}
    torch.onnx.export(network, (images,), tmp_path / "graph", opset_version=17, dynamo=False, **names)
    reference = {"images": images.numpy(), "detections": network(images).detach().numpy()}
    yolo = {
        "width": WIDTH,
        "height": HEIGHT,
        "anchors": 2016,
        "labels": ["vehicle", None, "region"],
        "has_objectness": True,
    }
    lodged(bundle_copy, (tmp_path / "graph").read_bytes(), reference, yolo=yolo)
    (box,) = open_detector(bundle_copy)(marked_pair().left)
    assert (box.label, box.corners) == ("region", pytest.approx((120, 56, 152, 88), abs=0.5))


def test_beside_a_link_on_tensorrt_the_detector_is_built_and_not_left_to_the_cpu(gpu, bundle_copy):
    link = backend_for(Bundle.open(bundle_copy), "tensorrt")
    link.opened_as = "auto"
    assert link.sibling(DETECTOR, or_shipped=True).name == "tensorrt"
    assert link.sibling(OBJECTS, or_shipped=True).name == "onnxruntime"
