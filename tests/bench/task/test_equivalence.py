import numpy as np
import PIL.Image
import pytest
from semlink.bench.plots import plot_equivalences
from semlink.bench.task.equivalence import Equivalence, Point, multiple_needed
from semlink.bench.task.scores import Estimate
from semlink.engines.bundle.bundle import SHIPPED_BUNDLE
from semlink.runtime import Box
from semlink.training.detector.scores import average_precision, matched
from support import DATA, needs_data, semlink_here


def test_average_precision_ranks_by_score_and_follows_the_resampling():
    car, van = Box(0, 0, 10, 10, "vehicle"), Box(20, 0, 30, 10, "vehicle")
    found = [Box(0, 0, 10, 9, "vehicle", 0.9), Box(0, 0, 10, 10, "vehicle", 0.8), Box(20, 0, 30, 10, "person", 0.7)]
    pictures = [matched(found, [car, van]), matched([Box(0, 0, 10, 10, "vehicle", 0.6)], [car])]
    assert pictures[0].hits == [True, False, False]
    assert average_precision(pictures, np.array([[1, 1], [0, 2], [2, 0]])) == pytest.approx([50, 100, 50])
    assert matched(found[2:], [car], unsure=[van]).hits == []


def test_the_multiple_is_where_the_peers_curve_first_reaches_our_figure():
    theirs = np.array([[40.0, 60, 80], [40, 60, 80], [40, 60, 80], [100, 100, 100], [70, 50, 80]])
    needed = multiple_needed(np.array([70.0, 10, 90, 100, 60]), [1, 2, 4], theirs)
    assert needed == pytest.approx([8**0.5, 1, 4, 1, 1])


def test_a_judges_long_name_stays_inside_the_plot(tmp_path):
    point = Point(9000, Estimate(50, 40, 60))
    result = Equivalence("/home/someone/Detectors" * 6 + "/best.onnx", "0.3 Mbit/s", 9, point, [point], point.ap)
    plot_equivalences([result], 1.0, tmp_path / "task.png")
    picture = np.asarray(PIL.Image.open(tmp_path / "task.png").convert("L"))
    assert picture[:, [0, 1, -2, -1]].min() == 255 > picture[:20].min()


@needs_data
@pytest.mark.long
def test_one_camera_with_no_labels_is_judged_against_x264s_rising_curve(tmp_path):
    options = "--mono", "--bitrate", "60k", "--frames", 20, "--judged-frames", 10, "--judge", SHIPPED_BUNDLE
    result = semlink_here("eval", "task", DATA / "video" / "town.mp4", *options, "--out", tmp_path)
    (row,) = result["rows"]
    least, *_, most = row["x264"]
    assert least["size_bytes"] < row["semlink"]["size_bytes"] < most["size_bytes"] / 3
    assert least["ap"]["value"] < min(row["semlink"]["ap"]["value"], most["ap"]["value"])
    assert 0.5 < row["times_the_bytes"]["low"] <= row["times_the_bytes"]["value"] <= row["times_the_bytes"]["high"]
    assert (tmp_path / "task.png").exists()
