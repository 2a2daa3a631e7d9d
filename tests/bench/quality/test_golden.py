"""The README's table, measured again. After a change that is meant to move it, `make golden` writes the new values."""

import json
import re
import tempfile
from pathlib import Path

import pytest
from support import DATA, ROOT, needs_data, semlink_here

GOLDEN = Path(__file__).with_name("golden.json")
ROAD = DATA / "video" / "road"
SETTINGS = ("--frames", 36, "--bitrate", "1M", "--expected-loss", 0, "--peer", "x264")


def qualities(folder):
    rows = semlink_here("eval", "quality", ROAD, *SETTINGS, "--out", folder)["rows"]
    return {row["coder"]: {name: round(row[name], 2) for name in ("key_psnr_db", "psnr_db", "bytes")} for row in rows}


def precisions(folder):
    rows = semlink_here("eval", "task", f"{ROAD}?disparity_offset_px=0.55", *SETTINGS, "--out", folder)["rows"]
    return {row["coder"]: round(next(iter(row["judges"].values()))["moderate_ap"]["3d"]["value"], 1) for row in rows}


@pytest.fixture
def golden():
    return json.loads(GOLDEN.read_text())


@needs_data
def test_the_pictures_are_as_they_were(golden, tmp_path):
    for coder, found in qualities(tmp_path).items():
        expected = golden["quality"][coder]
        assert found.pop("bytes") == pytest.approx(expected.pop("bytes"), rel=0.015)
        assert found == pytest.approx(expected, abs=0.1)


@needs_data
@pytest.mark.long
def test_cars_are_found_as_they_were(golden, tmp_path):
    """So few cars make it noisy: another CPU's rounding may move one coder's by points."""
    assert precisions(tmp_path) == pytest.approx(golden["ap_3d"], abs=8)


@pytest.mark.parametrize("coder", ["semlink", "x264"])
def test_the_readme_gives_the_golden_values(golden, coder):
    row = re.search(rf"^\| {coder}\b[^|]*\|(.*)", (ROOT / "README.md").read_text(), re.MULTILINE)[1]
    quality = golden["quality"][coder]
    stated = [float(cell.strip(" *")) for cell in row.split("|")[:3]]
    assert stated == pytest.approx([quality["key_psnr_db"], quality["psnr_db"], golden["ap_3d"][coder]], abs=0.051)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        GOLDEN.write_text(json.dumps({"quality": qualities(scratch), "ap_3d": precisions(scratch)}, indent=2) + "\n")
