"""Streams between this machine and real aarch64 code under qemu-user. `make test-aarch64` runs these."""

import json
import subprocess

import numpy as np
import pytest
from aarch64 import guest
from semlink.engines.backend import open_backend
from semlink.runtime.support.psnr import psnr_db
from support import ROOT, stereo_pairs

PYTHON = ROOT / ".venv-aarch64" / "python"
STORED = sorted(path for path in (ROOT / "tests" / "stored").iterdir() if path.suffix in (".sem", ".sigmf-data"))
CODINGS = ["independent", "predicted"]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON.is_file(), reason="needs `make test-aarch64`")]


@pytest.fixture(scope="module")
def views():
    return np.array([[pair.left, pair.right] for pair in stereo_pairs(3, 128, 80)])


@pytest.fixture(scope="module")
def fp32():
    return open_backend("onnxruntime", precision="fp32")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, views, int8):
    """With all that the guest wrote."""
    folder = tmp_path_factory.mktemp("aarch64")
    np.save(folder / "views.npy", views)
    (folder / "key").write_text(bytes(range(32)).hex())
    for coding in CODINGS:
        guest.send(views, coding, int8, folder / f"here-{coding}.sem")
    sent = [folder / f"aarch64-{coding}.sem" for coding in CODINGS]
    done = subprocess.run([PYTHON, guest.__file__, folder, *sent, *STORED], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    (folder / "about.json").write_text(done.stdout)
    return folder


def assert_decodes_alike(folder, stream, fp32):
    here, there = guest.decoded(stream, fp32, folder / "key"), np.load(folder / f"{stream.name}.npy")
    assert here.shape == there.shape
    difference = np.abs(here.astype(int) - there)
    print(f"{stream.name}: {len(here)} frames, {np.mean(difference > 0):.4%} differ, by {difference.max()} at most")
    # A value on the edge of two levels may round either way, once in each of two stages.
    assert difference.max() <= 2
    return here


def test_the_guest_is_aarch64_with_jetpacks_numpy_and_converts_halves_alike(folder):
    about = json.loads((folder / "about.json").read_text())
    assert (about["machine"], about["numpy"][:4]) == ("aarch64", "1.26")
    assert about["halves"] == np.float16([1 / 3, -2049.5, 7]).tolist()


@pytest.mark.parametrize("stream", STORED, ids=lambda path: path.name)
def test_a_stored_stream_decodes_to_the_same_pixels_on_both(folder, stream, fp32):
    assert len(assert_decodes_alike(folder, stream, fp32)) > 0


@pytest.mark.parametrize("coding", CODINGS)
def test_what_aarch64_sends_decodes_here_as_well_as_this_machines_own(folder, coding, views, fp32):
    theirs_db = psnr_db(views, assert_decodes_alike(folder, folder / f"aarch64-{coding}.sem", fp32))
    ours_db = psnr_db(views, guest.decoded(folder / f"here-{coding}.sem", fp32, None))
    print(f"{coding}: {theirs_db:.2f} dB from aarch64, and {ours_db:.2f} dB from here")
    assert theirs_db == pytest.approx(ours_db, abs=0.3)
