from functools import partial

import detector_files as forms
import numpy as np
import onnx
import pytest
from detector_files import MARK, NAMES, OBJECTS, SIDE_PX, by_cell, by_column, by_object, write_detector
from onnx import helper, numpy_helper
from semlink.runtime import SemlinkError, Transmitter, open_finder
from semlink.runtime.detection.detector import open_detector
from semlink.runtime.detection.key_areas import KeyAreaFinder
from semlink.runtime.serving.batching import BatchingBackend

VIEW = np.full((128, 256, 3), MARK, np.uint8)
IN_VIEW = (OBJECTS[:, :4] - (0, 32, 0, 32)) * 2
STRETCHED = OBJECTS[:, :4] * (2, 1, 2, 1)
FORMS = {
    "v5": (partial(by_cell, objectness=True, boxes_a_cell=3), {}, IN_VIEW),
    "v6": (partial(by_cell, objectness=True), {}, IN_VIEW),
    "v7 with NMS": (lambda objects: np.pad(objects[:, [0, 1, 2, 3, 5, 4]], ((0, 0), (1, 0))), {}, IN_VIEW),
    "v8": (by_column, {}, IN_VIEW),
    "v8 transposed": (by_cell, {}, IN_VIEW),
    "stride 4": (partial(by_column, strides=(4, 8, 16, 32)), {}, IN_VIEW),
    "stride 64": (partial(by_column, strides=(8, 16, 32, 64)), {}, IN_VIEW),
    "one stride": (partial(by_column, strides=(16,)), {}, IN_VIEW),
    "FP16, unsorted": (by_column, {"half": True}, IN_VIEW),
    "any size": (by_column, {"shape": ("n", 3, "h", "w"), "imgsz": str([SIDE_PX] * 2)}, IN_VIEW),
    "masks": (partial(by_column, extras=32), {"task": "segment"}, IN_VIEW),
    "end to end": (by_object, {}, IN_VIEW),
    "YOLOX": (forms.yolox, {"takes": "bgr bytes"}, IN_VIEW),
    "NanoDet": (forms.nanodet, {"takes": "bgr normal"}, IN_VIEW),
    "NanoDet by stride": (forms.nanodet_by_stride, {"takes": "bgr normal"}, IN_VIEW),
    "NanoDet-Plus": (partial(forms.nanodet, strides=(8, 16, 32, 64), start=0), {"takes": "bgr normal"}, STRETCHED),
    "RT-DETR and D-FINE": (forms.rt_detr, {}, STRETCHED),
    "Ultralytics' RT-DETR": (forms.in_shares, {}, STRETCHED),
    "plain": (forms.plain, {"takes": "bytes", "shape": (1, SIDE_PX, SIDE_PX, 3)}, IN_VIEW),
}


@pytest.mark.parametrize(("form", "options", "corners"), FORMS.values(), ids=FORMS)
def test_both_ends_find_the_same_objects_in_every_form(tmp_path, int8, form, options, corners):
    finder = open_finder(write_detector(tmp_path / "own.onnx", form, **options), backend=int8)
    for boxes in KeyAreaFinder(finder.detector).start(VIEW, VIEW, 0)():
        assert [box.label for box in boxes] == NAMES
        np.testing.assert_allclose([box.corners for box in boxes], np.add(corners, (-2, -2, 2, 2)), atol=1.5)
    found = finder(VIEW, VIEW, None)
    assert [each.kind for each in found] == ["forklift", "wooden_pallet", "dog"]
    rows = [(*each.left_box, each.score) for each in found]
    np.testing.assert_allclose(rows, np.c_[corners, OBJECTS[:, 4]], atol=0.01)
    for wrong in (VIEW[..., ::-1], VIEW // 2):
        assert finder(np.ascontiguousarray(wrong), VIEW, None) == []


@pytest.mark.parametrize("form", [by_object, partial(by_cell, classes=1, objectness=True, boxes_a_cell=3)])
def test_six_values_of_one_class_are_told_apart(tmp_path, form):
    (found,) = open_detector(write_detector(tmp_path / "own.onnx", form, NAMES[:1], objects=OBJECTS[:1]))(VIEW)
    np.testing.assert_allclose(found.corners, IN_VIEW[0])


def test_cocos_dogs_are_left_out_aloud_and_can_be_chosen(tmp_path):
    objects = np.c_[OBJECTS[:, :5], (2, 0, 16)]
    path = write_detector(tmp_path / "coco.onnx", partial(by_column, classes=80), None, objects=objects)
    finder = KeyAreaFinder(open_detector(path))
    assert [box.label for box in finder.start(VIEW, VIEW, 0)()[0]] == ["car", "person"]
    assert "coco.onnx, on onnxruntime in fp32. Classes used: person, bicycle, car, motorcycle, bus, truck." in str(
        finder
    )
    assert "dog" in finder.report()["left_out"]
    boxes = open_detector(path, classes="dog:4,traffic_light")(VIEW)
    assert [(box.label, box.weight) for box in boxes] == [("dog", 4)]
    assert [each.kind for each in open_finder(path)(VIEW, VIEW, None)] == ["car", "person", "dog"]


def test_any_name_becomes_a_label(tmp_path):
    boxes = open_detector(write_detector(tmp_path / "own.onnx", by_column, ["叉车" * 6, "two\nlines: 1", ""]))(VIEW)
    assert [box.label for box in boxes] == ["叉车" * 5, "two lines: 1", "class 2"]


def test_a_family_without_names_numbers_its_classes(tmp_path):
    boxes = open_detector(write_detector(tmp_path / "own.onnx", forms.yolox, None, takes="bgr bytes"))(VIEW)
    assert [box.label for box in boxes] == ["class 0", "class 1", "class 2"]


def by_brightness(path, form, gain, step=None):
    """Its scores grow with the mean of its input, times `gain`. With `step`, its output is quantised."""
    dark, lit = form(OBJECTS * (1, 1, 1, 1, 0, 1)), form(np.c_[OBJECTS[:, :4], (1, 1, 1), OBJECTS[:, 5]])
    model = onnx.load(write_detector(path, form))
    constants = {"dark": dark, "rise": lit - dark, "gain": gain, "one": 1, "step": step or 1}
    steps = [
        ("Abs", ["images"], "sizes"),
        ("ReduceMean", ["sizes"], "size"),
        ("Mul", ["size", "gain"], "level"),
        ("Min", ["level", "one"], "share"),
        ("Mul", ["share", "rise"], "risen"),
        ("Add", ["dark", "risen"], "exact" if step else "out"),
        *([("QuantizeLinear", ["exact", "step"], "q"), ("DequantizeLinear", ["q", "step"], "out")] if step else []),
    ]
    del model.graph.node[:], model.graph.initializer[:]
    model.graph.node.extend(
        helper.make_node(kind, inputs, [output], **{"keepdims": 0} if kind == "ReduceMean" else {})
        for kind, inputs, output in steps
    )
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(each), name) for name, each in constants.items())
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("form", "gain", "note"),
    [(by_column, 1.8, None), (by_column, 1.8 / 255, "given BGR from 0 to 255"), (forms.yolox, 0.6, "given RGB with")],
)
def test_a_detector_is_given_the_range_in_which_it_sees(tmp_path, caplog, form, gain, note):
    detector = open_detector(by_brightness(tmp_path / "own.onnx", form, gain))
    assert {box.label for box in detector(np.full_like(VIEW, 220))} == {*NAMES}
    assert note in caplog.text if note else not caplog.text


def test_a_detector_whose_scores_are_rounded_away_is_refused(tmp_path):
    with pytest.raises(SemlinkError, match=r"quantised in steps of 2\.5"):
        open_detector(by_brightness(tmp_path / "own.onnx", by_column, 1.8, step=2.5))


@pytest.mark.parametrize(
    ("form", "options", "cause"),
    [
        (by_column, {"names": None}, "no `names` in its metadata"),
        (by_object, {"names": None}, "no `names` in its metadata"),
        (forms.rt_detr, {"names": None}, "no `names` in its metadata"),
        (forms.yolox, {"names": NAMES[:2]}, "has 2 names, but it gives 3 scores"),
        (partial(by_column, extras=32), {}, "has 3 names, but a box has 39 values"),
        (partial(by_column, extras=1), {"task": "obb"}, "its task is 'obb'"),
        (by_column, {"shape": (4, 3, 128, 128)}, r"must take one picture, as floats \[1, 3, height, width\]"),
        (by_column, {"shape": (1, 3, 4096, 4096)}, "the limit is 1920"),
        (lambda objects: np.zeros((1, 3, 16, 16, 8)), {}, "not a table of boxes"),
        (lambda objects: by_column(objects) / SIDE_PX, {}, "shares of the picture"),
        (lambda objects: forms.plain(objects * (1, 1, 1, 1, 100, 1)), {}, "scores from 0 to 1"),
    ],
)
def test_a_bad_model_names_its_cause_at_both_ends(tmp_path, form, options, cause):
    path = write_detector(tmp_path / "own.onnx", form, **options)
    for opener in (open_detector, open_finder):
        with pytest.raises(SemlinkError, match=f"own.onnx is not a detector.*{cause}"):
            opener(path)


def test_other_files_are_refused(tmp_path):
    for name, cause in (("best.pt", "yolo export"), ("best.onnx", "not a detector")):
        (tmp_path / name).write_bytes(b"PK\x03\x04 a zip")
        with pytest.raises(SemlinkError, match=cause):
            open_detector(tmp_path / name)
    for name, cause in (
        (tmp_path / "absent.onnx", "There is no file"),
        ("a/b.onnx", "no file"),
        (tmp_path, "holds no"),
    ):
        with pytest.raises(SemlinkError, match=cause):
            open_detector(name)


def test_a_file_runs_on_the_chosen_backend_unless_that_cannot_and_says_so(gpu, tmp_path, caplog):
    with_nms = FORMS["v7 with NMS"][0]
    for name, form, backend in (("cells", by_column, "tensorrt"), ("nms", with_nms, "onnxruntime")):
        detector = open_detector(write_detector(tmp_path / f"{name}.onnx", form), backend="tensorrt")
        assert (detector.name, len(detector(VIEW))) == (f"{name}.onnx, on {backend} in fp32", 3)
        assert ("runs on this machine's CPU, and not on tensorrt: Compress" in caplog.text) == (name == "nms")
        detector.close()


def test_predicted_coding_loads_only_what_it_runs(int8):
    stages = Transmitter(coding="predicted", detector="none", backend=int8).report()["stage_precisions"]
    assert {name.partition("_")[0] for name in stages} == {"shrinker"}


def test_a_server_runs_a_finder_beside_its_batches(tmp_path, int8):
    with BatchingBackend(int8, 2, 0, 1) as shared:
        assert len(open_finder(write_detector(tmp_path / "own.onnx", by_column), backend=shared)(VIEW, VIEW, None)) == 3
