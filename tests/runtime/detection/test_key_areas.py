import itertools
import threading

import cv2
import numpy as np
import pytest
from semlink.engines.parts.detector import DETECTOR, DetectorManifest, Imported
from semlink.engines.runner import Runner
from semlink.runtime import Box, SemlinkError
from semlink.runtime.detection.detector import Detector, open_detector
from semlink.runtime.detection.key_areas import KeyAreaFinder
from semlink.runtime.inputs.video import read_video
from semlink.runtime.values.frames import box_mask
from support import DATA, needs_data

WIDTH, HEIGHT = 320, 192
MANIFEST = DetectorManifest(
    weights_id="0" * 8,
    classes=["vehicle", "person"],
    sure_score=0.25,
    imported=Imported(width=WIDTH, height=HEIGHT, rows=8),
)


class Scripted(Runner):
    """A test double, which sees whatever `objects` says: rows of corners, class and score."""

    def __init__(self):
        super().__init__(DETECTOR.layout(MANIFEST).stages["detector"], "fp32")
        self.objects, self.calls = [], 0
        self.may_end = threading.Event()
        self.may_end.set()

    def _run(self, inputs):
        self.calls += 1
        rows = np.zeros((1, 8, 6), np.float32)
        for row, (x0, y0, x1, y1, kind, score) in zip(rows[0], self.objects, strict=False):
            row[:4], row[4 + kind] = (x0, y0, x1, y1), score
        assert self.may_end.wait(60)
        return [rows[..., :4], rows[..., 4:]]


def scene(seed=0, size=(WIDTH, HEIGHT)):
    return cv2.resize(np.random.default_rng(seed).integers(256, size=(4, 6, 3), dtype=np.uint8), size)


VIEW, CAR = scene(), (40, 60, 120, 110, 0, 0.9)


def stream(has_detector=True, **options):
    """A function from what the detector would see, and the time, to the left view's key areas."""
    detector = Scripted()
    finder = KeyAreaFinder(Detector(detector, MANIFEST) if has_detector else None, mono=True, **options)

    def left_boxes(objects, time_s, view=VIEW, **options):
        detector.objects = objects
        left, right = finder.start(view, view, time_s, **options)()
        assert right == ()
        return left

    return left_boxes, detector


@pytest.mark.parametrize(
    ("fps", "runs_per_s", "runs"), [(30, 10, 20), (60, 10, 20), (10, 10, 20), (10, 5, 10), (2, 10, 4)]
)
def test_the_network_runs_no_more_often_than_asked(fps, runs_per_s, runs):
    boxes, detector = stream()
    jitter_s = np.random.default_rng(0).uniform(-0.03, 0.03, 2 * fps) / fps
    for number in range(2 * fps):
        assert len(boxes([CAR], number / fps + jitter_s[number], runs_per_s=runs_per_s)) == 1
    assert detector.calls == runs


def test_a_box_moves_with_its_object_between_runs():
    boxes, _ = stream()
    for number in range(20):
        x = 10 + 6 * number
        (box,) = boxes([(x, 60, x + 80, 110, 0, 0.9)], number / 30)
        assert number < 3 or (x - 6 <= box.x0 <= x and x + 80 <= box.x1 <= x + 86)


def test_a_still_object_keeps_one_box_through_jitter_doubt_and_a_miss():
    boxes, generator = stream()[0], np.random.default_rng(0)
    seen = set()
    for number, score in enumerate([0.9, 0.6, 0.2, 0.2, 0.2, 0.2, 0.7, 0, 0.8, 0, 0, 0.9]):
        (box,) = boxes([(*(CAR[:4] + generator.uniform(-0.4, 0.4, 4)), 0, score)], number / 10)
        seen.add(box.corners)
    assert len(seen) == 1


def test_doubt_starts_no_key_area_and_what_has_gone_is_let_go():
    boxes, _ = stream()
    assert boxes([(*CAR[:5], 0.2)], 0) == ()
    assert [len(boxes([CAR] if number < 3 else [], number / 10)) for number in range(1, 8)] == [1, 1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("time_s", "view", "inherits"),
    [
        (0.11, VIEW, True),
        (0.11, VIEW // 4 * 3 + 20, True),
        (0.11, np.roll(VIEW, 4, 1), True),
        (0.11, scene(1), False),
        (0.11, scene(size=(WIDTH + 2, HEIGHT)), False),
        (5.0, VIEW, False),
        (0.1, VIEW, False),
        (0.0, VIEW, False),
    ],
    ids=["same", "exposure", "pan", "cut", "size", "gap", "same time", "earlier"],
)
def test_a_new_scene_is_looked_at_at_once_and_inherits_nothing(time_s, view, inherits):
    boxes, _ = stream()
    boxes([CAR], 0), boxes([CAR], 0.1)
    found = boxes([(200, 20, 230, 100, 1, 0.9)], time_s, view)
    assert [box.label for box in found] == ["vehicle" if inherits else "person"]


def test_finishing_may_wait_until_the_next_frame_has_started():
    detector = Scripted()
    finder, detector.objects = KeyAreaFinder(Detector(detector, MANIFEST)), [CAR]
    first = finder.start(VIEW, VIEW, 0)
    detector.objects = []
    second = finder.start(scene(1), scene(1), 0.03)
    assert [list(map(len, finish())) for finish in (first, second)] == [[1, 1], [0, 0]]


def test_a_slow_detector_holds_up_no_live_frame_and_its_boxes_are_carried_forward():
    """Each run takes nine frames, or 300 ms, of an object that moves 2 pixels a frame."""
    runner = Scripted()
    finder = KeyAreaFinder(Detector(runner, MANIFEST), mono=True)
    finder.live = True
    for number in range(45):
        x = 10 + 2 * number
        if number % 9 == 0:
            runner.may_end.set()
            finder.wait()
            runner.may_end.clear()
            runner.objects = [(x, 60, x + 80, 110, 0, 0.9)]
        boxes, _ = finder.start(VIEW, VIEW, number / 30)()
        assert len(boxes) == (number >= 9)
        assert number < 18 or (x - 8 <= boxes[0].x0 <= x + 3 and x + 77 <= boxes[0].x1 <= x + 88)
    runner.may_end.set()
    finder.wait()
    assert (runner.calls, finder.report()["boxes"]) == (5, {"vehicle": 36})


def test_a_live_run_that_ends_after_a_cut_is_dropped_and_one_that_fails_is_heard_of():
    runner = Scripted()
    finder = KeyAreaFinder(Detector(runner, MANIFEST), mono=True)
    finder.live, runner.objects = True, [CAR]
    finder.start(VIEW, VIEW, 0)()
    finder.wait()
    runner.may_end.clear()
    runner.objects = None
    with pytest.raises(TypeError):  # noqa: PT012 - whichever frame finds that the run has ended.
        assert finder.start(scene(1), scene(1), 1e-6)() == ((), ())
        finder.wait()
        finder.start(scene(1), scene(1), 2e-6)()


def test_cameras_share_a_detector_and_each_may_change_its_classes_and_regions():
    runner, region = Scripted(), Box(240, 120, 300, 160)
    runner.objects, shared = [CAR, (200, 20, 230, 100, 1, 0.9)], Detector(runner, MANIFEST)
    front, rear = KeyAreaFinder(shared, mono=True), KeyAreaFinder(shared, classes="person", mono=True)

    def labels(time_s):
        return [sorted(box.label for box in each.start(VIEW, VIEW, time_s)()[0]) for each in (front, rear)]

    assert labels(0) == [["person", "vehicle"], ["person"]]
    front.set_classes("vehicle:4"), rear.set_regions([region])
    with pytest.raises(SemlinkError, match="no class 'cow'"):
        rear.set_classes("cow")
    assert labels(0.01) == [["vehicle"], ["person", "region"]]
    front.set_classes({}), rear.set_classes(None)
    assert labels(0.02) == [[], ["person", "region", "vehicle"]]


def test_a_region_outranks_the_detector():
    region = Box(240, 20, 300, 60)
    boxes, _ = stream(regions=[region], classes="vehicle,person:4")
    assert boxes([], 0)[0].weight == 1
    first, *others = boxes([(0, 0, 320, 170, 0, 0.95), CAR], 5)
    assert (first, len(others)) == (region, 1)
    assert first.weight > others[0].weight == 1
    assert box_mask([first, *others], HEIGHT, WIDTH).mean() < 1 / 3
    first, person = boxes([(10, 10, 30, 60, 1, 0.9)], 10)
    assert first.weight >= person.weight == 4


def test_given_boxes_are_used_as_they_are():
    region, given = Box(240, 20, 300, 60), (Box(0, 0, 320, 170, "pallet", 0.1, weight=3),)
    boxes, detector = stream(regions=[region])
    found = boxes([CAR], 0, given=(given, given))
    assert (found, [box.weight for box in found], detector.calls) == ((region, *given), [1, 3], 0)


def test_with_no_detector_only_regions_are_left():
    region = Box(240, 20, 300, 60)
    boxes, detector = stream(regions=[region], has_detector=False)
    assert (boxes([CAR], 0), detector.calls) == ((region,), 0)
    with pytest.raises(SemlinkError, match="Classes need a detector"):
        stream(has_detector=False, classes="vehicle")


@pytest.mark.parametrize("classes", ["person:4", " Person : 4 ,", {"person": 4}, ["PERSON:4.0"]])
def test_classes_are_chosen_and_weighted(classes):
    (box,) = stream(classes=classes)[0]([CAR, (200, 20, 230, 100, 1, 0.5)], 0)
    assert (box.label, box.weight) == ("person", 4)
    finder = KeyAreaFinder(Detector(Scripted(), MANIFEST), classes=classes)
    assert str(finder) == "Detector: the bundle's. Classes used: person (weight 4). Left out: vehicle."


@pytest.mark.parametrize(
    ("classes", "cause"),
    [
        ("persons", "no class 'persons'. Did you mean 'person'. Its classes are vehicle, person"),
        ("person:heavy", "weight of person must be a number"),
        ("person:0", "weight of person must be a number"),
        ("person:nan", "weight of person must be a number"),
        ("person,Person:2", "chosen twice"),
        (" , ", "No class is chosen"),
        (4, "classes must be text"),
    ],
)
def test_a_bad_choice_of_classes_names_its_cause(classes, cause):
    with pytest.raises(SemlinkError, match=cause):
        stream(classes=classes)


@needs_data
def test_the_shipped_detector_leaves_a_room_unmarked(int8):
    finder, shares = KeyAreaFinder(open_detector(backend=int8)), []
    for picture, time_s in itertools.islice(read_video(DATA / "video/conveyor.mp4"), 0, None, 6):
        left, right = np.split(picture, 2, 1)
        shares += [box_mask(boxes, *left.shape[:2]).mean() for boxes in finder.start(left, right, time_s)()]
    assert len(shares) == 30
    assert np.mean(shares) < 0.02
