import re
from pathlib import Path

import av
import PIL.Image
import pytest
from semlink.cli.main import app
from semlink.runtime import StereoPair, open_source
from support import (
    KITTI,
    label_line,
    needs_data,
    refusal,
    semlink,
    semlink_json,
    stereo_pairs,
    write_folder,
    write_labels,
)
from typer.testing import CliRunner


@pytest.fixture
def labelled(tmp_path):
    folder = write_folder(tmp_path / "clip", stereo_pairs(3, 320, 192), ("image_2", "image_3"))
    return write_labels(folder, 3, label_line("Car", 40, 40, 140, 120))


def test_the_demo_needs_no_source_and_beats_x264(tmp_path):
    result = semlink_json("demo", "--frames", 5, "--out", tmp_path)
    ours, x264 = result["rows"]
    assert (result["receiver"]["frames"], result["receiver"]["precision"]) == (5, "int8")
    assert result["transmitter"]["coding"] == "predicted"
    assert x264["bytes"] == pytest.approx(ours["bytes"], rel=0.05)
    assert ours["key_psnr_db"] > x264["key_psnr_db"] + 2
    with av.open(result["video"]) as video, PIL.Image.open(result["picture"]) as picture:
        assert [(frame.width, frame.height) for frame in video.decode(video=0)] == [picture.size] * 5


def test_the_demo_scores_labels_where_there_are_any(labelled, tmp_path):
    done = semlink("demo", labelled, "--out", tmp_path / "out")
    assert "3 of 3 pairs crossed loopback UDP" in done.stdout
    assert "labelled vehicles" in done.stdout


def test_every_peer_is_measured_at_equal_bytes(labelled, tmp_path):
    result = semlink_json("eval", "quality", labelled, "--ratio", 15, "--ratio", 30, "--out", tmp_path / "plot.png")
    rows = {(row["coder"], row["asked_ratio"]): row for row in result["rows"]}
    for coder in ("semlink", "JPEG", "JPEG 2000", "x264", "x265"):
        assert rows[coder, 30]["bytes"] == pytest.approx(rows["semlink", 30]["bytes"], rel=0.04)
        for figure in ("psnr_db", "ssim", "key_psnr_db", "key_ssim"):
            assert rows[coder, 15][figure] > rows[coder, 30][figure]
    assert PIL.Image.open(tmp_path / "plot.png").format == "PNG"


@needs_data
def test_every_variant_of_the_ablation_gives_another_picture_within_the_budget(labelled, tmp_path, monkeypatch):
    monkeypatch.setattr("semlink.calibration.tables._ROUNDS", 3)  # Rough entropy tables must keep the budget too.
    pair = next(iter(open_source(KITTI / "clip")))
    cars = write_folder(
        tmp_path / "cars", [StereoPair(*(view[140:332, 600:920] for view in (pair.left, pair.right)), 0)]
    )
    rows = semlink_json("eval", "ablation", cars, "--ratio", 30, "--frames", 1)["rows"]
    assert len({row["score"]["psnr_db"] for row in rows}) == len(rows) == 9
    assert all(0.95 <= row["size_bytes"] / (2 * 320 * 192 * 3 / 30) <= 1 for row in rows)
    assert "Choose from 'all stages'" in refusal("eval", "ablation", labelled, "--variant", "no detector")


def test_every_command_behind_a_published_figure_is_in_the_help():
    figures = (Path(__file__).parents[2] / "docs" / "figures.md").read_text()
    listed = re.findall(r"^  (\w+)  ", CliRunner().invoke(app, ["eval", "--help"]).output, re.MULTILINE)
    assert {"ablation", "quality"} <= set(re.findall(r"semlink\s+eval\s+(\w+)", figures)) <= set(listed)
