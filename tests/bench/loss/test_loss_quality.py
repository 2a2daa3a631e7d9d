"""`eval loss`, and what the shipped bundle must keep of the clip when packets are lost."""

import PIL.Image
import pytest
from semlink.bench.clips import load_clip
from semlink.bench.loss.trial import WITHOUT_PREDECESSOR, compare_under_loss
from semlink.runtime import SemlinkError
from support import KITTI, needs_data, semlink_here, stereo_pairs, write_folder


def test_every_coder_is_measured_at_the_same_bytes_and_plotted(tmp_path):
    source = write_folder(tmp_path / "source", stereo_pairs(3, 320, 192))
    options = "--ratio", 12, "--loss", 0, "--loss", 0.3, "--burst", 1, "--seeds", 1, "--out", tmp_path
    report = semlink_here("eval", "loss", source, *options)
    rows = {(row["coder"], row["loss"]): row for row in report["rows"]}
    for row in rows.values():
        assert row["size_bytes"] == pytest.approx(rows["semlink", 0]["size_bytes"], rel=0.15)
    assert rows["x265", 0]["psnr_db"] > rows["semlink", 0.3]["psnr_db"] > rows["x265", 0.3]["psnr_db"] + 3
    assert rows["semlink, told the loss", 0.3]["psnr_db"] > rows["semlink", 0.3]["psnr_db"]
    assert PIL.Image.open(report["plot"]).width > 800


def test_a_loss_in_percent_is_refused(source):
    with pytest.raises(SemlinkError, match=r"share from 0 to 0\.4, such as 0\.1; got 10"):
        semlink_here("eval", "loss", source, "--loss", 10, "--out", source.parent)


@needs_data
def test_the_clip_fades_gently(int8):
    clean, tenth, third = compare_under_loss(
        load_clip([KITTI / "clip"], 12), int8, 30, [0, 0.1, 0.3], [4], 1, ["semlink"]
    )
    assert tenth.delivered == third.delivered == 1
    assert tenth.psnr_db >= clean.psnr_db - 2.5
    assert tenth.key_psnr_db >= clean.key_psnr_db - 2
    assert third.worst_psnr_db >= 22


@needs_data
def test_spynet_earns_its_place_where_there_is_no_frame_before(int8):
    with_it, without = compare_under_loss(load_clip([KITTI / "clip"], 3), int8, 30, [0.1], [1], 1, WITHOUT_PREDECESSOR)
    assert with_it.psnr_db >= without.psnr_db + 0.5
