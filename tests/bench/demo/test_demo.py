import threading
import time

from semlink.bench.clips import Clip
from semlink.bench.demo import over_loopback
from semlink.runtime import Receiver, StereoPair, Transmitter
from support import stereo_pairs


def test_a_slow_receiver_still_gets_every_frame(int8):
    clip = Clip([StereoPair(pair.left, pair.right) for pair in stereo_pairs(30)], 100, None)
    ends = Transmitter(fps=clip.fps, backend=int8), Receiver(backend=int8)
    frames = over_loopback(clip, *ends, threading.Event(), lambda frame: time.sleep(0.1))
    assert [frame.number for frame in frames] == list(range(30))
