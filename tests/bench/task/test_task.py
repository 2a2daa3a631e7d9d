import math
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import PIL.Image
import pytest
from semlink.bench.clips import stacked
from semlink.bench.peers import PEERS, VIDEO_PEERS, at_size
from semlink.bench.task import scores, sets
from semlink.bench.task.cached import Encodings, OutsideJudge
from semlink.bench.task.scores import Estimate, Scorer
from semlink.runtime import Box, Calibration, Object3D, SemlinkError, StereoPair
from semlink.runtime.detection.detector import open_detector
from semlink.runtime.inputs.datasets.labels import parse_labels
from semlink.runtime.support.psnr import psnr_db
from support import KITTI, label_line, needs_data, semlink_here, stereo_pair, stereo_pairs, write_folder, write_labels

LINE = label_line("Car", 20, 20, 100, 70)
(LABEL,) = parse_labels(LINE, "a car")
CAR = Object3D("Car", 0.9, LABEL.corners, None, (1, 0.95, 20), LABEL.size_m, LABEL.yaw_rad)
# It sees the labelled car at a depth that depends on the pixels, and spoils its views, as a careless finder may.
FINDER = """
from semlink.runtime import Object3D

def find(left, right, calibration):
    depth_m = 20 + abs(left[1:].astype(int) - left[:-1]).mean() / 50
    left[:] = 0
    return [Object3D("Car", 0.9, (20, 20, 100, 70), None, (1, 0.95, depth_m), (1.5, 1.6, 3.9), -1.5)]
"""


def at_depth(depth_m, **changes):
    return replace(CAR, centre_m=(1, 0.95, depth_m), **changes)


def test_each_car_is_followed_from_the_source_through_the_link():
    source = [[at_depth(21)]] * 50 + [[]] * 10
    stray = replace(CAR, left_box=(120, 20, 150, 70))
    link = [[at_depth(21 * 1.02)]] * 40 + [[replace(CAR, score=0.3)]] * 4 + [[replace(CAR, kind="Van")]] * 3
    link += [[stray]] * 3 + [[CAR, CAR]] + [[]] * 9
    scorer = Scorer([[LABEL]] * 60, [None] * 60, source, 0.5, 0.4)
    before, after = scorer.verdict(source), scorer.verdict(link)
    assert list(after.ap) == ["2d", "bev", "3d"]
    assert before.cars.found_again_percent == before.moderate_ap_kept_percent["2d"] == Estimate(100, 100, 100)
    assert before.cars.depth_error_percent.value == pytest.approx(5)
    cars = after.cars
    assert (cars.labelled, cars.found_on_source, cars.found_again, cars.found, cars.false) == (60, 50, 40, 41, 4)
    assert cars.depth_moved_percent.value == pytest.approx(2)
    again, spread = cars.found_again_percent, 196 * math.sqrt(0.8 * 0.2 / 50)
    assert (again.low, again.value, again.high) == pytest.approx((80 - spread, 80, 80 + spread), abs=2)
    assert after.moderate_ap["2d"].value == after.ap["2d"]["r40"][1] < before.moderate_ap["2d"].value


def test_a_judge_that_finds_nothing_scores_zero():
    verdict = Scorer([[LABEL], []], [None] * 2, [[], []], 0.5, 0.4).verdict([[], []])
    assert (verdict.moderate_ap, verdict.moderate_ap_kept_percent) == ({"2d": Estimate(0, 0, 0)}, {"2d": None})
    assert verdict.cars.found_again_percent is verdict.cars.depth_moved_percent is None


def test_right_labels_move_by_their_disparity():
    calibration = Calibration(*([[100, 0, 80, shift], [0, 100, 48, 0], [0, 0, 1, 0]] for shift in (0, -200)))
    view, thin = np.zeros((96, 160, 3), np.uint8), replace(LABEL, size_m=(1.5, 1e-6, 1e-6))
    moved, gone = sets.right_labels(
        [thin, replace(thin, corners=(1, 2, 9, 70))], StereoPair(view, view, 0, calibration)
    )
    assert moved.corners == pytest.approx((10, 20, 90, 70))
    assert gone.truncation == 1
    assert sets.right_labels([thin], StereoPair(view, view)) is None


def test_regions_get_x265s_bits():
    pictures = list(map(stacked, stereo_pairs(2)))
    codecs = (VIDEO_PEERS["x265"].with_regions([boxes] * 2, 2) for boxes in ([], [Box(0, 96, 80, 192)]))
    plain, marked = (codec.decode(codec.encode(pictures, 10, 35), pictures[0].shape)[0] for codec in codecs)
    inside, outside = (
        psnr_db(pictures[0][area], marked[area]) - psnr_db(pictures[0][area], plain[area])
        for area in (np.s_[96:, :80], np.s_[:96, 80:])
    )
    assert inside > 2.5
    assert abs(outside) < 0.5


def test_a_cached_search_codes_nothing_again_unless_its_pictures_change(tmp_path):
    settings = []
    peer = replace(PEERS["JPEG"], encode=lambda *given: settings.append(given[2]) or PEERS["JPEG"].encode(*given))
    pictures = list(map(stacked, stereo_pairs(4)))

    def search():
        return at_size(peer, pictures, 10, 20_000, Encodings(pictures, 10, tmp_path, "JPEG")).video_frames

    frames = search()
    assert sum(map(len, frames)) == pytest.approx(20_000, rel=0.02)
    settings.clear()
    assert search() == frames
    assert not settings
    next(tmp_path.rglob("*.npz")).write_bytes(b"PK\3\4")
    with pytest.raises(SemlinkError, match="is damaged"):
        search()
    pictures[3][0, 0, 0] ^= 1
    search()
    assert settings


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """Two folders: one changes size, and has frames with no label and a name that looks like markup."""
    root = tmp_path_factory.mktemp("task")
    first = write_labels(write_folder(root / "<b>&amp;", [*stereo_pairs(3), stereo_pair(128, 80)]), 4, "")
    (first / "label_2" / "000002.txt").write_bytes(LINE.replace(" ", "\t").replace("\n", "\r\n").encode())
    second = write_labels(write_folder(root / "second", stereo_pairs(2)), 2, LINE)
    (root / "finder.py").write_text(FINDER)
    options = "--finder", f"{root / 'finder.py'}:find", "--ratio", 20, "--ratio", 8, "--out", root / "report"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sets, "RUN_FRAMES", 2)
        patch.setattr(scores, "DRAWS", 20)
        return semlink_here("eval", "task", first, second, *options), root / "report" / "task.html"


@pytest.mark.long
def test_every_coder_is_judged_at_equal_bytes(trial):
    result, _ = trial
    source, *rows = result["rows"]
    assert (list(result["folders"].values()), result["cars"]["moderate"]) == ([4, 2], 3)
    assert source["bytes"] == 6 * (5 * 160 * 96 + 128 * 80)
    assert [row["coder"] for row in rows] == ["semlink", "JPEG", "JPEG 2000", "x265", "x265 with regions"] * 2
    for row, coarser in zip(rows[:5], rows[5:], strict=True):
        assert row["bytes"] == pytest.approx(rows[0]["bytes"], rel=0.06)
        assert row["quality"]["key_psnr_db"] > coarser["quality"]["key_psnr_db"] > 18
        cars = next(iter(coarser["judges"].values()))["cars"]
        assert (cars["found_again"], cars["false"]) == (3, 3)
        assert cars["depth_moved_percent"]["value"] > 0


@pytest.mark.long
def test_the_report_needs_no_other_file_and_keeps_names_as_text(trial):
    result, page = trial
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(page.read_text("utf-8"))
    addresses = [value for _, attributes in tags for name, value in attributes if name in ("src", "href")]
    assert len(addresses) == 1 + 2 * 2 * 6
    assert all(address.startswith("data:image/") for address in addresses)
    assert not {"script", "link", "b"} & {name for name, _ in tags}
    assert next(iter(result["folders"])) in texts
    assert f"{result['rows'][1]['quality']['key_psnr_db']:.2f}" in texts
    assert PIL.Image.open(result["plot"]).width > 1000


def test_blank_frames_score_zero_before_the_shipped_detector(tmp_path, monkeypatch):
    monkeypatch.setattr(scores, "DRAWS", 20)
    black = np.zeros((97, 161, 3), np.uint8)
    folder = write_labels(write_folder(tmp_path / "blank", [StereoPair(black, black)]), 1, LINE)
    result = semlink_here("eval", "task", folder, "--ratio", 30, "--peer", "jpeg", "--out", tmp_path / "a.html")
    verdicts = [row["judges"]["semlink's detector"] for row in result["rows"]]
    assert [(each["moderate_ap"]["2d"]["value"], each["cars"]["false"]) for each in verdicts] == [(0, 0)] * 3
    assert "it finds 0 on the uncompressed pairs" in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (None, ("--peer", "jpeg"), "with label_2"),
        ("", (), "no score"),
        (LINE + "Car 0 0", (), r"000000\.txt, line 2"),
        (LINE, ("--peer", "png"), "no peer 'png'"),
        (LINE, ("--ratio", "1"), "from 2 up"),
        (LINE, ("--iou", "50"), "below 1"),
        (LINE, ("--judge-ratio", "30"), "for a --judge"),
    ],
)
def test_a_mistake_is_named_before_the_work(source, labels, options, cause):
    if labels is not None:
        write_labels(source, 4, labels)
    with pytest.raises(SemlinkError, match=cause):
        semlink_here("eval", "task", source, *options, "--out", source / "report")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.long
def test_a_browser_draws_every_picture_of_the_report(trial, tmp_path):
    page = tmp_path / "probe.html"
    # The page forbids scripts, so the probe is a copy without that rule.
    probe = "<script>onload = () => document.title = [...document.images].map(each => each.naturalWidth)</script>"
    page.write_text(re.sub("<meta http-equiv.*>", probe, trial[1].read_text("utf-8")), "utf-8")
    offline = "--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    command = "chromium", "--headless", *as_root, f"--user-data-dir={tmp_path}", *offline, "--dump-dom"
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, check=True, timeout=300).stdout
    assert re.search("<title>(.*)</title>", shown)[1].split(",")[1:] == ["160"] * 24


@pytest.mark.slow
@needs_data
def test_detr_finds_the_labelled_cars_and_remembers_them(tmp_path):
    (labelled,) = sets.open_sets([KITTI / "clip"], 1)
    pair, judge = (
        next(iter(labelled.source)),
        OutsideJudge(open_detector("facebook/detr-resnet-50", view_size=(1242, 375)), tmp_path),
    )
    found = judge.cars(pair.left, pair.right)
    cars = Scorer(labelled.labels, [None], [found], 0.5, 0.5).verdict([found]).cars
    assert cars.found == cars.labelled > 0
    judge.detector._counted = []
    assert judge.cars(pair.left, pair.right) == found
