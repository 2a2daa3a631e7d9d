import av
import numpy as np
import pytest
import skimage.data
from semlink.engines.backend import open_backend
from semlink.engines.bundle.bundle import Bundle
from semlink.engines.parts.predicted import PREDICTED
from semlink.export.bundling import export_parts
from semlink.training.train import train


@pytest.mark.long
def test_a_restorer_learns_on_a_users_video_and_is_exported(tmp_path):
    with av.open(tmp_path / "yard.mp4", "w") as file:
        stream = file.add_stream("libx264", 10, width=200, height=96)
        for time in range(8):
            view = np.ascontiguousarray(skimage.data.coffee()[100:196, 3 * time :][:, :200])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
        file.mux(stream.encode())
    losses, weights = [], tmp_path / "restorer.safetensors"
    train("restorer", [tmp_path / "yard.mp4"], weights, steps=45, progress=lambda *state: losses.append(state[-1]))
    assert np.mean(losses[-15:]) < np.mean(losses[:15])
    export_parts(tmp_path / "bundle", [weights], part="predicted")
    backend = open_backend(bundle=tmp_path / "bundle", part=PREDICTED)
    assert backend.bundle.weights_id != Bundle.open(part=PREDICTED).weights_id
    assert len(backend.runners("receiver")) == 3
