"""`eval loss`, and what the shipped bundle must keep of the clip when packets are lost."""

import PIL.Image
import pytest
from semlink.bench.clips import Clip, load_clip, stacked
from semlink.bench.loss.scoring import LossRow, Programme, Viewing
from semlink.bench.loss.trial import WITHOUT_PREDECESSOR, Network, compare_under_loss
from semlink.bench.rate import Rate
from semlink.runtime import SemlinkError
from support import KITTI, needs_data, semlink_here, stereo_pairs, write_folder


def clip_rows(backend, frames, coders, **network):
    clip, network = load_clip([KITTI / "clip"], frames), Network(one_way=True, **network)
    return [row for row, _ in compare_under_loss(clip, backend, Rate(30), network, coders)]


def test_a_missing_frame_counts_as_the_one_before_and_a_long_stay_as_frozen():
    pairs = stereo_pairs(3)
    programme = Programme(Clip(pairs, 10, None), [()] * 3, 10)
    viewing = Viewing(programme)
    for number, delay_s in ((1, 0.1), (2, 0.1), (7, 0.4), (8, 0.3), (9, 0.2)):
        viewing.show(number, stacked(programme.pair(number)) ^ 1, delay_s)
    row = LossRow.of("any", 0, 1, [viewing.finish(0)])
    assert list(map(programme.place, range(7))) == [0, 1, 2, 1, 0, 1, 2]
    assert [psnr_db > 48 for psnr_db in viewing.psnrs_db] == [0, 1, 1, 0, 0, 0, 1, 1, 1, 1]
    assert (row.delivered, row.in_time, row.delay_p50_ms, row.frozen) == pytest.approx((0.5, 0.4, 200, 0.8))


def test_at_a_bitrate_on_a_trace_repair_keeps_the_picture_that_x264_loses(tmp_path):
    source = write_folder(tmp_path / "source", stereo_pairs(5, 320, 192))
    (tmp_path / "trace").write_text("\n".join(map(str, range(10, 3000, 10))))
    options = "--bitrate", "300k", "--trace", tmp_path / "trace", "--loss", 0.15, "--seeds", 1, "--out", tmp_path
    report = semlink_here("eval", "loss", source, *options, "--coder", "semlink", "--coder", "x264")
    ours, theirs = report["rows"]
    assert (report["frames"], report["one_way"]) == (30, False)
    assert ours["size_bytes"] <= 3 * 300e3 / 8
    assert ours["delivered"] > 0.9
    assert ours["psnr_db"] > theirs["psnr_db"] + 3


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
    clean, tenth, third = clip_rows(int8, 12, ["semlink"], losses=[0, 0.1, 0.3], bursts=[4])
    assert tenth.delivered == third.delivered == 1
    assert tenth.psnr_db >= clean.psnr_db - 2.5
    assert tenth.key_psnr_db >= clean.key_psnr_db - 2
    assert third.worst_psnr_db >= 22


@needs_data
def test_spynet_earns_its_place_where_there_is_no_frame_before(int8):
    with_it, without = clip_rows(int8, 3, WITHOUT_PREDECESSOR, losses=[0.1])
    assert with_it.psnr_db >= without.psnr_db + 0.5
