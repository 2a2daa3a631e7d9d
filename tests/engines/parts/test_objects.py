import pytest
from semlink.runtime import SemlinkError
from support import ROOT, semlink_here


def test_the_describer_asks_for_3d_labels(source, tmp_path):
    with pytest.raises(SemlinkError, match="needs image_2, label_2 and calib"):
        semlink_here("train", "describer", "--data", source, "--out", tmp_path / "weights")


def test_the_manuals_finder_runs():
    names = {}
    exec((ROOT / "docs" / "objects.md").read_text().split("```python\n")[1].split("```")[0], names)
    assert names["find"](None, None, None)[0].bottom_centre_m == (-2, 1.35, 9)
