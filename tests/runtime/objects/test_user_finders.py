import json
import sys

import numpy as np
import onnx
import pytest
from object_support import CAR, rig
from onnx import parser
from semlink.runtime import SemlinkError, open_finder
from semlink.runtime.objects.user_finders import checked_call

VIEW = np.full((96, 160, 3), (255, 51, 0), np.uint8)
_BYTES, _FLOATS = "uint8[1, h, w, 3] left", "float[1, 3, 48, 40] left"
_ROWS = {
    "boxes": ("float[2, 4]", "10, 10, 20, 30, 0, 0, 0, 0"),
    "scores": ("float[2]", "0.5, 0"),
    "kinds": ("int64[2]", "1, 0"),
}


def graph(tmp_path, inputs, rows=_ROWS, outputs="", nodes="", **metadata):
    declared = ", ".join(f"{kind} {name}" for name, (kind, _) in rows.items())
    constants = "\n".join(f"{name} = Constant<value = {kind} {{{values}}}>()" for name, (kind, values) in rows.items())
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = parser.parse_model(f"{header} own ({inputs}) => ({declared}{outputs}) {{ {constants} {nodes} }}")
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "own.ONNX", "protobuf")
    return tmp_path / "own.ONNX"


def test_a_graph_of_any_size_names_its_kinds_and_its_padding_is_dropped(tmp_path):
    (found,) = open_finder(graph(tmp_path, _BYTES, kinds=json.dumps(["Car", "traffic cone"])))(VIEW, VIEW, None)
    assert (found.kind, found.score, found.left_box, found.centre_m) == ("traffic_cone", 0.5, (10, 10, 20, 30), None)


def test_a_graph_of_one_size_gets_scaled_views_and_projections_and_its_boxes_are_scaled_back(tmp_path):
    nodes = """
        colours = ReduceMean<axes = [2, 3], keepdims = 0>(left)
        lenses = Flatten<axis = 0>(projections)
        both = Concat<axis = 1>(colours, lenses)
        picks = Constant<value = int64[7] {0, 1, 2, 3, 8, 5, 1}>()
        solids = Gather<axis = 1>(both, picks)"""
    rows = {"boxes": ("float[1, 1, 4]", "10, 10, 20, 30"), "scores": ("float[1, 1]", "0.5")}
    finder = open_finder(graph(tmp_path, f"{_FLOATS}, float[2, 3, 4] projections", rows, ", float[1, 7] solids", nodes))
    (found,) = finder(VIEW, VIEW, rig())
    assert (found.kind, found.left_box) == ("Car", (40, 20, 80, 60))
    assert (*found.centre_m, *found.size_m) == pytest.approx((1, 0.2, 0, 50, 100, 20), abs=1e-4)
    with pytest.raises(SemlinkError, match="there is no calibration"):
        finder(VIEW, VIEW, None)


@pytest.mark.parametrize(
    ("inputs", "rows", "metadata", "message"),
    [
        ("uint8[1, h, w, 3] images", {}, {}, "A finder with other tensors takes `left`"),
        ("float[1, h, w, 3] left", {}, {}, "A view is uint8"),
        (_BYTES, {"boxes": ("float[4, 2]", "1, 1, 2, 2, 3, 3, 4, 4")}, {}, r"gave boxes as \[4, 2\]"),
        (_BYTES, {"kinds": ("int64[2]", "-1, 0")}, {}, "gave the kind -1"),
        (_BYTES, {}, {"kinds": "Car, Van"}, "JSON list"),
    ],
)
def test_a_graph_that_breaks_the_contract_is_told_how(tmp_path, inputs, rows, metadata, message):
    with pytest.raises(SemlinkError, match=message):
        open_finder(graph(tmp_path, inputs, _ROWS | rows, **metadata))(VIEW, VIEW, None)


def test_python_finders_come_from_a_module_or_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path[:])
    (tmp_path / "own_neighbour.py").write_text("from object_support import one_car")
    (tmp_path / "own.py").write_text(
        "import own_neighbour\nclass Own:\n __call__ = staticmethod(own_neighbour.one_car)"
    )
    for name in ("object_support:one_car", f"{tmp_path / 'own.py'}:Own"):
        assert open_finder(name)(VIEW, VIEW, rig()) == [CAR]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("weights.pt", "names no finder"),
        ("absent.onnx", "no file"),
        ("absent.py:find", "Cannot load"),
        ("object_support:CAR", "no function or class CAR"),
    ],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(SemlinkError, match=message):
        open_finder(name)


@pytest.mark.parametrize(
    ("finder", "message"),
    [
        (lambda *_: None, "must return a list of Object3D"),
        (lambda *_: 1 / 0, "failed: ZeroDivisionError"),
        (lambda *_: [CAR] * 1001, "limit is 1000"),
    ],
)
def test_a_finders_faults_are_named(finder, message):
    with pytest.raises(SemlinkError, match=message):
        checked_call(finder, VIEW, VIEW, None)


def test_a_finder_cannot_change_the_picture():
    checked_call(lambda left, right, _: left.fill(0) or [], VIEW, VIEW, None)
    assert VIEW.any()
