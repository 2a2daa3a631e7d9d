import pytest
from full_disk import disk_with_room
from semlink.runtime import SemlinkError
from semlink.runtime.inputs.images import read_image
from semlink.runtime.support.psnr import psnr_db
from support import semlink_here


def test_a_folder_goes_through_symbols_and_fading_to_a_folder(source, tmp_path):
    sent, faded = tmp_path / "sent.sigmf-data", tmp_path / "faded.sigmf"
    transmitted = semlink_here("transmit", source, "--to", sent, "--ratio", 15, "--frames", 3)
    semlink_here("channel", sent, "--to", faded, "--snr", 12, "--fading", "rayleigh", "--seed", 4)
    received = semlink_here("receive", faded, "--out", tmp_path / "out")
    assert (received["frames"], received["symbols"], received["lost_frames"]) == (3, transmitted["symbols"], 0)
    assert received["snr_db"] == pytest.approx(12, abs=0.3)
    assert psnr_db(read_image(source / "right/000002.png"), read_image(tmp_path / "out/image_3/000002.png")) > 24

    semlink_here("channel", sent, "--to", faded, "--snr", -6)
    with pytest.raises(SemlinkError, match="noise is too strong"):
        semlink_here("receive", faded, "--out", tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "folder"])
def test_a_full_disk_is_named_whatever_the_output(source, tmp_path, name):
    semlink_here("transmit", source, "--to", sent := tmp_path / "sent.sigmf-data")
    with pytest.raises(SemlinkError, match=f"Cannot write .*{name}: File too large"), disk_with_room(10_000):
        semlink_here("receive", sent, "--out", tmp_path / name)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("transmit source --to a.sigmf --key-file key", "--key-file is for packets"),
        ("transmit source --to a.sigmf --ratio 3", "from 4 up"),
        ("receive a.sigmf --out out --sound", "--sound is for packets"),
        ("channel a.sigmf --to b.sigmf --snr 3 --loss 0.1", "--loss is for packets"),
        ("channel a.sigmf --to b.sigmf", "needs --snr"),
        ("channel a.sem --to b.sem --snr 3", "not a link for symbols"),
    ],
)
def test_options_that_do_not_suit_symbols_are_refused(source, monkeypatch, arguments, cause):
    monkeypatch.chdir(source.parent)
    with pytest.raises(SemlinkError, match=cause):
        semlink_here(*arguments.split())
