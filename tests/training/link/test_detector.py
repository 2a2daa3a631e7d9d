import av
import numpy as np
import PIL.Image
import pytest
import torch
from semlink.common.errors import SemlinkError
from semlink.models.detector import Detector
from semlink.training.detector.backgrounds import paste
from semlink.training.detector.phases import detector_phases
from support import label_line, stereo_pairs, write_folder, write_labels


@pytest.fixture
def labelled(tmp_path):
    return write_labels(write_folder(tmp_path / "road", stereo_pairs(2)), 2, label_line("Pedestrian", 40, 5, 70, 90))


def shown(paths, batches=6):
    """The pictures that training draws."""
    detector, images = Detector(), []

    def watch(batch):
        images.extend(batch.numpy())
        return torch.zeros(len(batch), 20, 40, 3), torch.ones(len(batch), 20, 40, 4)

    detector.logits_and_edges = watch
    (phase,) = detector_phases(detector, paths, 1, torch.device("cpu"))
    for seed in range(batches):
        assert torch.isfinite(phase.loss(np.random.default_rng(seed)))
    return images


def test_videos_and_loose_pictures_are_shown_as_background(labelled, tmp_path, caplog):
    (tmp_path / "rooms").mkdir()
    black = np.zeros((48, 64, 3), np.uint8)
    for number in range(6):
        PIL.Image.fromarray(black).save(tmp_path / "rooms" / f"{number}.PNG", "PNG")
    with av.open(tmp_path / "hall.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 10, width=64, height=48)
        video.mux([*stream.encode(av.VideoFrame.from_ndarray(black)), *stream.encode()])
    assert all(image.any() for image in shown([labelled]))
    for background in (tmp_path / "rooms", tmp_path / "hall.mp4"):
        assert not all(image.any() for image in shown([labelled, *[background] * 4]))
        assert f"{background} has no labels, so it is background" in caplog.text


def test_views_that_lack_their_labels_are_never_taken_for_background(labelled, tmp_path):
    unlabelled = write_folder(tmp_path / "unlabelled", stereo_pairs(1))
    with pytest.raises(SemlinkError, match="has no label_2"):
        shown([labelled, unlabelled])
    with pytest.raises(SemlinkError, match="learns from labels"):
        shown([unlabelled / "left"])


@pytest.mark.parametrize("corner", [(-30, -30), (-5, 3), (15, 15), (40, 0)])
def test_a_patch_may_hang_over_any_edge(corner):
    image, expected = np.zeros((20, 20, 3), np.uint8), np.zeros((100, 100), bool)
    paste(image, np.full((12, 12, 3), 255, np.uint8), *corner)
    expected[40 + corner[1] : 52 + corner[1], 40 + corner[0] : 52 + corner[0]] = True
    np.testing.assert_array_equal(image.any(2), expected[40:60, 40:60])
