import numpy as np
import pytest
from semlink.engines.parts.link import Yolo
from semlink.runtime import SemlinkError, open_finder
from semlink.runtime.detection.detector import Detector, YoloFile
from semlink.runtime.detection.key_areas import KeyAreaFinder
from yolo_support import NAMES, OBJECTS, SIDE_PX, by_cell, by_column, by_object, write_yolo

VIEW = np.full((128, 256, 3), 90, np.uint8)
IN_VIEW = (OBJECTS[:, :4] - (0, 32, 0, 32)) * 2
FORMS = {
    "v5": (by_cell(objectness=True, boxes_a_cell=3), {}),
    "v6": (by_cell(objectness=True), {}),
    "v7 with NMS": (np.pad(OBJECTS[:, [0, 1, 2, 3, 5, 4]], ((0, 0), (1, 0))), {}),
    "v8": (by_column(), {}),
    "v8 transposed": (by_cell(), {}),
    "stride 4": (by_column(strides=(4, 8, 16, 32)), {}),
    "stride 64": (by_column(strides=(8, 16, 32, 64)), {}),
    "one stride": (by_column(strides=(16,)), {}),
    "FP16, unsorted": (by_column(), {"half": True}),
    "any size": (by_column(), {"shape": ("n", 3, "h", "w"), "imgsz": str([SIDE_PX] * 2)}),
    "masks": (by_column(extras=32), {"task": "segment"}),
    "end to end": (by_object(), {}),
}


@pytest.mark.parametrize(("table", "options"), FORMS.values(), ids=FORMS)
def test_both_ends_find_the_same_objects_in_every_form(tmp_path, table, options):
    path = write_yolo(tmp_path / "own.onnx", table, **options)
    for boxes in KeyAreaFinder(None, detector=path).start(VIEW, VIEW, 0)():
        assert [box.label for box in boxes] == NAMES
        np.testing.assert_allclose([box.corners for box in boxes], np.add(IN_VIEW, (-2.5, -2.5, 2.5, 2.5)), atol=1.1)
    found = open_finder(path)(VIEW, VIEW, None)
    assert [each.kind for each in found] == ["forklift", "wooden_pallet", "dog"]
    np.testing.assert_allclose(
        [(*each.left_box, each.score) for each in found], np.c_[IN_VIEW, OBJECTS[:, 4]], atol=0.01
    )


@pytest.mark.parametrize(
    "table", [by_object(OBJECTS[:1]), by_cell(classes=1, objectness=True, boxes_a_cell=3, objects=OBJECTS[:1])]
)
def test_six_values_of_one_class_are_told_apart(tmp_path, table):
    (found,) = open_finder(write_yolo(tmp_path / "own.onnx", table, NAMES[:1]))(VIEW, VIEW, None)
    np.testing.assert_allclose(found.left_box, IN_VIEW[0])


def test_cocos_dogs_are_left_out_aloud_and_can_be_chosen(tmp_path):
    objects = np.c_[OBJECTS[:, :5], (2, 0, 16)]
    path = write_yolo(tmp_path / "coco.onnx", by_column(classes=80, objects=objects), None)
    finder = KeyAreaFinder(None, detector=path)
    assert [box.label for box in finder.start(VIEW, VIEW, 0)()[0]] == ["car", "person"]
    assert "coco.onnx, on the CPU. Classes used: person, bicycle, car, motorcycle, bus, truck. Left out" in str(finder)
    assert "dog" in finder.report()["left_out"]
    (boxes,) = YoloFile(path, "dog:4,traffic_light").start(VIEW)()
    assert [(box.label, box.weight) for box in boxes] == [("dog", 4)]
    assert [each.kind for each in open_finder(path)(VIEW, VIEW, None)] == ["car", "person", "dog"]


def test_any_name_becomes_a_label(tmp_path):
    names = ["叉车" * 6, "two\nlines: 1", ""]
    (boxes,) = YoloFile(write_yolo(tmp_path / "own.onnx", by_column(), names), "all").start(VIEW)()
    assert [box.label for box in boxes] == ["叉车" * 5, "two lines: 1", "class 2"]


def test_the_layout_in_a_released_manifest_keeps_its_labels(tmp_path):
    runner = YoloFile(write_yolo(tmp_path / "own.onnx", by_column())).runner
    stored = {
        "width": 128,
        "height": 128,
        "anchors": 336,
        "labels": ["vehicle", None, "region"],
        "has_objectness": False,
    }
    (boxes,) = Detector(runner, Yolo.model_validate(stored)).start(VIEW)()
    assert [box.label for box in boxes] == ["vehicle", "region"]


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (by_column(), {"names": None}, "no `names` in its metadata"),
        (by_object(), {"names": None}, "no `names` in its metadata"),
        (by_column(extras=32), {}, "has 3 names, but a box has 39 values"),
        (by_column(extras=1), {"task": "obb"}, "its task is 'obb'"),
        (by_column(), {"shape": (4, 3, 128, 128)}, r"must take one input of floats \[1, 3, height, width\]"),
        (by_column(), {"shape": (1, 3, 4096, 4096)}, "the limit is 1920"),
        (np.zeros((1, 3, 16, 16, 8)), {}, "not a table of boxes"),
    ],
)
def test_a_bad_model_names_its_cause_at_both_ends(tmp_path, table, options, cause):
    path = write_yolo(tmp_path / "own.onnx", table, **options)
    for opener in (YoloFile, open_finder):
        with pytest.raises(SemlinkError, match=f"own.onnx is not a YOLO detector.*{cause}"):
            opener(path)


def test_other_files_are_refused(tmp_path):
    for name, cause in (("best.pt", "yolo export"), ("best.onnx", "not a YOLO detector")):
        (tmp_path / name).write_bytes(b"PK\x03\x04 a zip")
        with pytest.raises(SemlinkError, match=cause):
            YoloFile(tmp_path / name)
    with pytest.raises(SemlinkError, match="There is no file"):
        YoloFile(tmp_path / "absent.onnx")
