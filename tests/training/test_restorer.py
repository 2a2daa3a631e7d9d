import av
import numpy as np
import pytest
import skimage.data
from semlink.engines.bundle.bundle import SHIPPED_BUNDLE, Bundle, open_parts
from semlink.engines.parts.predicted import PREDICTED
from semlink.export.bundling import export_parts
from semlink.models.checkpoint import read_checkpoints
from semlink.runtime import Receiver, Transmitter
from semlink.runtime.support.psnr import psnr_db
from semlink.training.train import train
from support import pushed, semlink_here, stereo_pairs

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    with av.open(path := tmp_path_factory.mktemp("yard") / "yard.mp4", "w") as file:
        stream = file.add_stream("libx264", 10, width=200, height=96)
        for time in range(8):
            view = np.ascontiguousarray(skimage.data.coffee()[100:196, 3 * time :][:, :200])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
        file.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def restorer(video):
    """Its checkpoint, and the loss of each step."""
    losses, weights = [], video.with_name("restorer.safetensors")
    train("restorer", [video], weights, steps=45, progress=lambda *state: losses.append(state[-1]))
    return weights, losses


def test_a_restorer_learns_on_a_users_video(restorer):
    assert np.mean(restorer[1][-15:]) < np.mean(restorer[1][:15])


def test_a_whole_thin_link_needs_no_shipped_weights(video, restorer, tmp_path, monkeypatch):
    bundle, tables = tmp_path / "bundle", tmp_path / "tables.safetensors"
    semlink_here("train", "tables", "--data", video, "--out", tables)
    export_parts(bundle, [tables, restorer[0]], part=["link", "predicted"])
    parts = open_parts(bundle)
    assert {name: each.manifest.non_commercial for name, each in parts.items()} == {"link": False, "predicted": False}
    assert parts["predicted"].weights_id != Bundle.open(part=PREDICTED).weights_id

    read, folders = Bundle.read, set()
    monkeypatch.setattr(Bundle, "read", lambda self, name: folders.add(self.folder) or read(self, name))
    for coding in ("predicted", "independent"):
        transmitter, receiver = (
            Transmitter(bitrate=4e5, coding=coding, detector="none", bundle=bundle),
            Receiver(bundle=bundle),
        )
        for pair in stereo_pairs(2):
            (frame,) = pushed(receiver, transmitter.encode(pair.left, pair.right))
            assert psnr_db(pair.right, frame.right) > 28
    assert folders == {each.folder for each in parts.values()}


def test_what_learns_beside_shipped_weights_takes_on_their_terms(video, source, tmp_path):
    train("restorer", [video], tmp_path / "restorer", steps=1, teacher=str(SHIPPED_BUNDLE))
    train("concealer", [source], tmp_path / "concealer", steps=1)
    recipes = read_checkpoints([tmp_path / "restorer", tmp_path / "concealer"]).recipes
    assert [recipe["non_commercial"] for recipe in recipes.values()] == [True, True]
