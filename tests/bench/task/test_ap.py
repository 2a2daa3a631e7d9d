import math
import tarfile
from dataclasses import replace

import numpy as np
import pytest
from semlink.bench.task.ap.files import paired_files, read_frames
from semlink.bench.task.ap.precision import curves, spatial_ious, summary
from semlink.runtime import SemlinkError
from semlink.runtime.inputs.datasets.labels import parse_labels
from support import KITTI, label_line, needs_data, semlink_here

# From the KITTI devkit: easy, moderate and hard at 40 recall points, then at 11.
ORACLE = {
    (0.7, "2d"): [96.74, 93.44, 90.85, 90.72, 89.92, 89.34],
    (0.7, "bev"): [93.20, 89.59, 86.98, 89.82, 88.31, 87.16],
    (0.7, "3d"): [90.85, 82.29, 77.72, 87.89, 78.34, 77.38],
    (0.5, "bev"): [98.90, 95.82, 93.28, 98.10, 90.06, 89.68],
    (0.5, "3d"): [96.80, 95.75, 93.20, 90.76, 90.03, 89.62],
}
LINE = label_line("Car", 100, 100, 200, 160)
RESULT = LINE.replace("\n", " 0.9\n")
(CAR,) = parse_labels(RESULT, "a car")
ELSEWHERE = replace(CAR, corners=(400, 100, 500, 160), position_m=(9, 1.7, 20), score=0.95)


def moderate(labels, predictions, metric="2d"):
    return summary(curves([(labels, predictions)] * 41))[metric]["r40"][1]


@needs_data
def test_every_figure_of_the_devkit_is_matched():
    with tarfile.open(KITTI / "ap-oracle.tar.xz") as archive:
        files = {each.name: archive.extractfile(each).read().decode() for each in archive if each.isfile()}
    frames = [
        (parse_labels(text, name), parse_labels(files[name.replace("label_2", "predictions")], name))
        for name, text in files.items()
        if "label_2" in name
    ]
    results = {iou: summary(curves(frames, "car", iou)) for iou in (0.7, 0.5)}
    for (iou, metric), expected in ORACLE.items():
        assert results[iou][metric]["r40"] + results[iou][metric]["r11"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("label", "prediction", "ap"),
    [
        (None, ELSEWHERE, 50),
        (None, CAR, 50),
        (None, replace(ELSEWHERE, score=0.5), 100),
        (None, replace(ELSEWHERE, corners=(400, 100, 500, 124)), 100),
        (None, replace(ELSEWHERE, kind="pedestrian"), 100),
        (replace(ELSEWHERE, kind="van"), ELSEWHERE, 100),
        (replace(ELSEWHERE, kind="truck"), ELSEWHERE, 50),
        (replace(ELSEWHERE, kind="dontcare", corners=(300, 0, 900, 300)), ELSEWHERE, 100),
        (ELSEWHERE, None, 50),
        (replace(ELSEWHERE, occlusion=2), None, 100),
        (replace(ELSEWHERE, truncation=0.31), None, 100),
        (replace(ELSEWHERE, corners=(400, 100, 500, 125)), None, 100),
    ],
)
def test_what_one_more_label_or_prediction_does_beside_a_found_car(label, prediction, ap):
    assert moderate([CAR, *filter(None, [label])], [CAR, *filter(None, [prediction])]) == ap


def test_dontcare_excuses_nothing_in_3d_and_a_2d_box_finds_nothing_there():
    region = replace(ELSEWHERE, kind="dontcare", size_m=(-1, -1, -1))
    assert moderate([CAR, region], [CAR, ELSEWHERE], "3d") == 50
    flat = replace(CAR, size_m=(-1, -1, -1), position_m=(-1000, -1000, -1000))
    assert [moderate([CAR], [flat], metric) for metric in ("2d", "bev", "3d")] == [100, 0, 0]


def test_nothing_found_scores_zero_and_nothing_to_find_has_no_score():
    assert (moderate([CAR], []), moderate([], [CAR]), moderate([], [])) == (0, None, None)


def test_overlaps_of_turned_and_lifted_boxes():
    cube = replace(CAR, size_m=(2, 2, 2), position_m=(0, 0, 10), yaw_rad=0.3)
    others = [cube, replace(cube, yaw_rad=0.3 + math.pi / 4), replace(cube, position_m=(0, 1, 10))]
    from_above, in_space = spatial_ious([cube], others)
    assert from_above[0] == pytest.approx([1, 0.5**0.5, 1])
    assert in_space[0] == pytest.approx([1, 0.5**0.5, 1 / 3])


def test_repeating_frames_by_weight_is_repeating_them():
    random = np.random.default_rng(0)

    def guess():
        return replace(CAR if random.random() < 0.6 else ELSEWHERE, score=round(random.random(), 1))

    frames = [([CAR] * random.integers(3), [guess() for _ in range(random.integers(4))]) for _ in range(60)]
    repeats = random.integers(0, 4, len(frames))
    repeated = [frame for frame, count in zip(frames, repeats, strict=True) for _ in range(count)]
    expected = curves(repeated)["3d"]["hard"].average_precision()
    assert 0 < expected["r40"] < 100
    assert curves(frames)["3d"]["hard"].average_precision(repeats) == expected


@pytest.fixture
def folders(tmp_path):
    for name, text in (("labels", LINE), ("found", RESULT)):
        (tmp_path / name).mkdir()
        for number in range(1, 83):
            (tmp_path / name / f"{number:06d}.txt").write_text(text)
    return tmp_path / "labels", tmp_path / "found"


def scored(folders, *options):
    return semlink_here("eval", "ap", "--labels", folders[0], "--predictions", folders[1], *options)


def test_the_command_gives_each_predicted_class(folders):
    perfect = {"r40": [100] * 3, "r11": [100] * 3}
    assert scored(folders) == {"Car": {"2d": perfect, "bev": perfect, "3d": perfect}}
    (folders[1] / "000001.txt").write_bytes(f"\ufeff{RESULT}\r\n{RESULT.replace('Car', 'CYCLIST')}".encode())
    (folders[1] / "._000001.txt").write_bytes(b"\0\5\26\7")
    result = scored(folders)
    assert (result["Car"]["3d"], result["Cyclist"]["3d"]["r40"]) == (perfect, [None] * 3)


@pytest.mark.parametrize(("space", "end"), [("\t", "\r\n"), ("   ", "\r"), ("\xa0", " \n\n")])
def test_other_spacing_and_line_ends_give_the_same_labels(folders, space, end):
    files = paired_files(*folders)[:1]
    for path, line in zip(files[0], (LINE, RESULT), strict=True):
        path.write_bytes(f" {space.join(line.split())}{end}".encode() * 2)
    assert read_frames(files) == [([replace(CAR, score=None)] * 2, [CAR] * 2)]


def test_a_missing_result_file_is_never_guessed_at(folders):
    for number in range(42, 83):
        (folders[1] / f"{number:06d}.txt").unlink()
    with pytest.raises(SemlinkError, match=r"41 of 82 frames, first .*000042\.txt"):
        scored(folders)
    assert scored(folders, "--missing", "skip")["Car"]["2d"]["r40"][0] == 100
    assert scored(folders, "--missing", "empty")["Car"]["2d"]["r40"][0] == 50


def test_renumbered_frames_pair_only_on_request(folders):
    (folders[1] / "000082.txt").rename(folders[1] / "000000.txt")
    with pytest.raises(SemlinkError, match=r"000000\.txt has no label file.*--in-order"):
        paired_files(*folders, missing="skip")
    assert scored(folders, "--in-order")["Car"]["2d"]["r40"][0] == 100


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("000002.txt", LINE, r"000002\.txt has no scores"),
        ("000002.txt", RESULT + LINE, r"000002\.txt, line 2 has 15 fields"),
        ("000002.txt", RESULT * 2001, "the limit is 2000"),
        ("2.TXT", RESULT, "name the same frame"),
    ],
    ids=["unscored file", "unscored line", "too many", "twins"],
)
def test_ambiguous_results_are_named(folders, name, text, cause):
    (folders[1] / name).write_text(text)
    with pytest.raises(SemlinkError, match=cause):
        read_frames(paired_files(*folders))


def test_swapped_folders_are_noticed(folders):
    with pytest.raises(SemlinkError, match="Swap"):
        read_frames(paired_files(*reversed(folders)))


def test_a_type_that_kitti_lacks_is_passed_over_aloud(tmp_path, caplog):
    for name, text in (("labels", LINE + label_line("Person", 300, 100, 330, 160)), ("results", RESULT)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.txt").write_text(text)
    (frame,) = read_frames(paired_files(tmp_path / "labels", tmp_path / "results"))
    assert moderate(*frame) == 100
    assert "no type person" in caplog.text
