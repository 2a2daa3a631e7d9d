"""Real clips over a clean two-way link, beside x264 at the same bytes. With `-s`, it prints the manual's figures."""

import cv2
import numpy as np
import pytest
from semlink.bench.clips import load_clip, stacked
from semlink.bench.loss.simulation import SimulatedLink
from semlink.bench.peers import PEERS, at_size
from semlink.runtime import Receiver, Transmitter
from semlink.runtime.codec.protocol import WHOLE
from semlink.runtime.transport.impairment import Impairments
from support import DATA, needs_data

pytestmark = [needs_data, pytest.mark.slow]


def over_a_clean_link(clip, bitrate, backend):
    """Each frame's PSNR, and the bytes. A frame that is not shown counts as the one before."""
    link, shown = SimulatedLink(Impairments(delay_s=0.02), clip.fps, bitrate=bitrate), {}
    transmitter = Transmitter(bitrate=bitrate, fps=clip.fps, mono=clip.views == 1, backend=backend)
    receiver = Receiver(backend=backend)

    def code(number, allowance):
        transmitter.budget.follow(allowance)
        return transmitter.encode(clip.pairs[number].left, clip.pairs[number].right)

    def show(delivery):
        if finish := receiver.rebuilder.decode(delivery.frame):
            shown[round(delivery.captured_s * clip.fps)] = stacked(finish(WHOLE))

    link.start_transmitter(code, len(clip.pairs), transmitter.finish)
    link.start_receiver(receiver.assembler)
    link.run(len(clip.pairs) / clip.fps + 1, show)
    latest = (shown[max(each for each in shown if each <= number)] for number in range(len(clip.pairs)))
    return np.array(list(map(cv2.PSNR, clip.stacked(), latest))), transmitter.budget.bytes


@pytest.mark.parametrize("bitrate", [300e3, 1e6])
@pytest.mark.parametrize("name", ["town", "night", "cows", "parkour", "drone", "conveyor"])
def test_the_picture_is_steady_and_key_areas_leave_the_whole_frame_near_x264(int8, name, bitrate):
    clip = load_clip([DATA / "video" / f"{name}.mp4"], 150, mono=name != "conveyor")
    ours_db, size_bytes = over_a_clean_link(clip, bitrate, int8)
    x264 = at_size(PEERS["x264"], clip.stacked(), clip.fps, size_bytes).decode()
    x264_db = np.array(list(map(cv2.PSNR, clip.stacked(), x264)))
    ours, theirs = (-np.diff(each[round(clip.fps) - 1 :]) for each in (ours_db, x264_db))
    figures = ours_db.mean(), x264_db.mean(), ours.max(), theirs.max()
    print(f"\n| `{name}` | {bitrate / 1e6:g} |", *(f"{each:.2f} |" for each in figures))
    assert not ((ours > 3) & (theirs <= 3)).any()
    assert ours_db.mean() > x264_db.mean() - 1
