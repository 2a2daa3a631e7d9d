import json

import av
import numpy as np
import PIL.Image
import pytest
import torch
from semlink.common.errors import SemlinkError
from semlink.models.general_detector import GeneralDetector
from semlink.training.detector.equalising import equalise
from semlink.training.detector.labels import (
    UNSURE,
    Example,
    Labelled,
    in_general_classes,
    labelled_pictures,
    read_boxes,
)
from semlink.training.detector.loss import cell_targets, detection_loss
from semlink.training.detector.mosaics import NO_LABEL, UNSURE_LABEL, Mosaics
from semlink.training.detector.sets import general_sets
from support import label_line, stereo_pairs, write_folder, write_labels


@pytest.fixture
def labelled(tmp_path):
    return write_labels(write_folder(tmp_path / "road", stereo_pairs(2)), 2, label_line("Pedestrian", 40, 5, 70, 90))


def test_videos_and_loose_pictures_are_background(labelled, tmp_path, caplog):
    (tmp_path / "rooms").mkdir()
    black = np.zeros((48, 64, 3), np.uint8)
    for number in range(6):
        PIL.Image.fromarray(black).save(tmp_path / "rooms" / f"{number}.PNG", "PNG")
    with av.open(tmp_path / "hall.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 10, width=64, height=48)
        video.mux([*stream.encode(av.VideoFrame.from_ndarray(black)), *stream.encode()])
    sets = general_sets([labelled, tmp_path / "rooms", tmp_path / "hall.mp4"])
    assert [[len(each.boxes) for each in examples] for examples in sets] == [[1, 1], [0] * 6, [0]]
    assert f"{tmp_path / 'rooms'} has no labels, so it is background" in caplog.text


def test_views_that_lack_their_labels_are_never_taken_for_background(labelled, tmp_path):
    unlabelled = write_folder(tmp_path / "unlabelled", stereo_pairs(1))
    with pytest.raises(SemlinkError, match="has no label_2"):
        general_sets([labelled, unlabelled])
    with pytest.raises(SemlinkError, match="learns from labels"):
        general_sets([unlabelled / "left"])


@pytest.mark.parametrize(
    ("names", "line"),
    [
        ({"classes.txt": "pallet\nfork lift\n"}, "1 0.5 0.25 0.2 0.1\n"),
        ({"classes.txt": "\ufeffpallet\r\nfork lift \r\n\r\n"}, "\ufeff1\t0.5 0.25  0.2 0.1 0.93\r\n\r\n"),
        ({"data.yaml": "names: [pallet, fork lift]"}, "1.0 0.4 0.2 0.6 0.2 0.5 0.3"),
        ({"data.yaml": "names:\n  0: pallet\n  1: fork lift"}, "1 0.5 0.25 0.2 0.1"),
    ],
)
def test_yolo_labels_are_read_as_tools_save_them(tmp_path, names, line):
    for name, text in {**names, "labels/train/a.1.txt": line}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "images").mkdir()
    for name in ("a.1.jpg", "b.jpg"):
        PIL.Image.new("RGB", (8, 8)).save(tmp_path / "images" / name)
    ((name, *corners),), nothing = (each.boxes for each in labelled_pictures(tmp_path))
    assert (name, nothing) == ("fork lift", [])
    assert corners == pytest.approx([0.4, 0.2, 0.6, 0.3])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 320 240 50 50", "line 1 is not a box in shares"),
        ("0 0,5 0,5 0,1 0,1", "line 1 is not a YOLO label"),
        ("\n0 0.5 0.5", "line 2 is not a box"),
        ("0 nan 0.5 0.1 0.1", "is not a box"),
        ("3 0.5 0.5 0.1 0.1", "has the class 3, and the named ones are 0 to 0"),
    ],
)
def test_a_bad_yolo_label_is_named(tmp_path, line, message):
    (tmp_path / "classes.txt").write_text("pallet")
    (tmp_path / "a.txt").write_text(line)
    with pytest.raises(SemlinkError, match=message):
        read_boxes(tmp_path)


def test_coco_labels_keep_empty_pictures_and_mark_crowds_as_unsure(tmp_path):
    images = [{"id": n, "file_name": f"C:\\shots\\{n}.jpg", "width": 200, "height": 100} for n in (1, 2)]
    boxes = [{"image_id": 1, "category_id": 7, "bbox": [20, 10, 80, 40], "iscrowd": crowd} for crowd in (0, 1)]
    whole = {"images": images, "annotations": boxes, "categories": [{"id": 7, "name": "pallet"}]}
    (file := tmp_path / "boxes.json").write_text(json.dumps(whole), "utf-8-sig")
    assert read_boxes(file) == {"1": [(name, 0.1, 0.1, 0.5, 0.5) for name in ("pallet", UNSURE)], "2": []}
    file.write_text("[]")
    with pytest.raises(SemlinkError, match="not COCO's JSON"):
        read_boxes(file)


def test_a_rider_and_a_bicycle_are_one_cyclist_and_a_bystander_stays_a_person():
    rider, bicycle = Labelled("person", 0.42, 0.2, 0.58, 0.75), Labelled("bicycle", 0.35, 0.5, 0.65, 0.9)
    others = [Labelled(name, 0.7, 0.2, 0.8, 0.9) for name in ("person", "cow", "Truck", "chair")]
    boxes = in_general_classes([rider, bicycle, *others])
    assert [box.name for box in boxes] == ["person", "animal", "vehicle", "cyclist"]
    assert boxes[-1][1:] == (0.35, 0.2, 0.65, 0.9)


def test_boxes_follow_their_objects_through_zooms_and_mirrors():
    picture = np.zeros((240, 400, 3), np.uint8)
    picture[60:180, 40:160] = 255
    mosaics = Mosaics([[Example(picture, [Labelled("crate", 0.1, 0.25, 0.4, 0.75)])]], ["pallet", "crate"], 128)
    images, objects = mosaics.batch(24, np.random.default_rng(0))
    boxes = [(image, row) for image, rows in zip(images, objects.round().astype(int), strict=True) for row in rows]
    shares = [(image[y0:y1, x0:x1, 1] > 20).mean() for image, (x0, y0, x1, y1, label) in boxes if label == 1]
    assert len(shares) > 15
    assert min(shares) > 0.8
    assert set(objects[..., 4].flat) <= {1, UNSURE_LABEL, NO_LABEL}


def test_the_loss_is_least_for_the_true_boxes_and_ignores_unsure_areas():
    objects = torch.tensor([[[8.0, 8, 40, 56, 1], [64, 0, 96, 32, UNSURE_LABEL]]])
    closeness, labels, edges_px, _ = cell_targets(objects, 8, 12)
    assert (closeness[0, 3, 2], labels[0, 3, 2], edges_px[0, 3, 2].tolist()) == (1, 1, [12, 20, 20, 28])
    logits = torch.stack([torch.zeros_like(closeness), closeness], -1).logit(1e-4)
    assert detection_loss(logits, edges_px, objects) < 1e-3
    assert detection_loss(logits, 2 * edges_px, objects) > 0.5
    logits[0, 1, 9] = 5
    assert detection_loss(logits, edges_px, objects) < 1e-3
    logits[0, 7, 9] = 5
    assert detection_loss(logits, edges_px, objects) > 0.5


def test_equalising_tames_a_wild_channel_and_changes_no_answer():
    torch.manual_seed(0)
    detector, images = GeneralDetector(["crate"]), torch.randint(256, (4, 64, 64, 3))
    with torch.no_grad():
        detector.backbone.stem[1].weight[3] = 100
        for _ in range(30):
            detector(images)
        before = detector.eval()(images)
        equalise(detector, images)
        torch.testing.assert_close(detector(images), before, rtol=1e-3, atol=1e-4)
    assert detector.backbone.stem[1].weight[3] < 20
