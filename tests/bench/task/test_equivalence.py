import numpy as np
import PIL.Image
import pytest
from semlink.bench.task.equivalence import multiple_needed
from semlink.runtime import Box
from semlink.training.detector.scores import average_precision, matched
from support import refusal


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


def test_options_for_labelled_folders_are_refused_without_labels(tmp_path):
    PIL.Image.new("RGB", (64, 64)).save(tmp_path / "0.png")
    assert "are for stereo folders with label_2" in refusal("eval", "task", tmp_path, "--mono", "--peer", "JPEG")
