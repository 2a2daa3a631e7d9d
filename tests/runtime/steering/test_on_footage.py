"""What sharing and a server's finder gain on real footage. With -s, they print the figures in docs/figures.md."""

import itertools

import numpy as np
import pytest
from semlink.engines.bundle.bundle import SHIPPED_BUNDLE
from semlink.runtime import Box, Receiver, Rig, StereoPair, Transmitter, open_finder, open_source
from semlink.runtime.codec.protocol import WHOLE
from semlink.runtime.inputs.datasets.labels import label_files, read_labels
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.values.frames import box_mask
from steered_link import SteeredLink
from support import DATA

pytestmark = [pytest.mark.long, pytest.mark.skipif(not DATA.exists(), reason="It needs ../shared/data.")]
CLIPS = {"road": "road", "town": "town.mp4", "night": "night.mp4", "conveyor": "conveyor.mp4"}
SECONDS, SETTLED_S = 7, 2
FASTEST_FPS = 30


def left_views(name):
    """Played back and forth, with their rate."""
    with open_source(DATA / "video" / CLIPS[name], mono=name in ("town", "night")) as source:
        views = [pair.left for pair in source]
        return list(itertools.islice(itertools.cycle(views + views[-2:0:-1]), round(SECONDS * source.fps))), source.fps


def through(rig, clips, backend):
    """Over a sealed link with a round trip of 40 ms. Return qualities with frames, and the fullest second."""

    def pair_of(name, tick):
        views, fps = clips[name]
        number, late = divmod(tick, round(FASTEST_FPS / fps))
        return None if late or number >= len(views) else StereoPair(views[number], views[number])

    link, receiver = SteeredLink(rig, pair_of, fps=FASTEST_FPS, key=bytes(32), delay_s=0.02), Receiver(backend=backend)
    frames, results = link.play(SECONDS + 0.5), {}
    for name in rig.cameras:
        own = {coded.header.source_number: coded for coded in frames if coded.header.camera == name}
        scores, finish = [], None
        for tick in range(SECONDS * FASTEST_FPS):
            finish = receiver.rebuilder.decode(own[tick]) if tick in own else finish
            # A frame that was skipped is scored by the picture that stays in its place.
            if tick >= SETTLED_S * FASTEST_FPS and tick % 12 == 0:
                scores.append(psnr_db(pair_of(name, tick).left, finish(WHOLE).left))
        results[name] = round(float(np.mean(scores)), 2), len(own)
    times_s, sizes = np.transpose(link.sent)
    return results, max(8 * (sizes + 28)[(times_s >= at_s) & (times_s < at_s + 0.9999)].sum() for at_s in times_s)


def test_the_hardest_camera_gains_by_sharing_and_no_sharp_one_is_ruined(int8):
    clips, rig, fixed = {name: left_views(name) for name in CLIPS}, Rig(bitrate="1M", backend=int8), {}
    for name, (_, fps) in clips.items():
        rig.add(name, fps=fps, mono=True)
        alone = Rig.of(Transmitter(bitrate="250k", fps=fps, mono=True, camera=name, backend=int8))
        fixed |= through(alone, clips, int8)[0]
    shared, most_bps = through(rig, clips, int8)
    shares = {name: own["share"] for name, own in rig.report()["cameras"].items()}
    print(f"\nFixed: {fixed}\nShared: {shared}\nShares: {shares}\nFullest second: {most_bps:.0f}")
    hardest = min(fixed, key=fixed.get)
    assert most_bps <= 1e6
    assert all(shared[name][1] >= 0.95 * len(views) for name, (views, _) in clips.items())
    assert all(shared[name][0] >= 30 for name in fixed if fixed[name][0] > 30)
    assert shared[hardest][0] >= fixed[hardest][0] + 1.5


def vehicles_db(backend, detector, finder=False):
    """Over a round trip of 100 ms. The finder is taken to need 30 ms, after 30 for decoding."""
    with open_source(DATA / "video" / "road") as source:
        pairs = list(source)
    labels = [read_labels(path) for path in label_files(DATA / "video" / "road" / "label_2").values()]
    rig = Rig.of(Transmitter(bitrate="1M", detector=detector, backend=backend))
    link = SteeredLink(rig, lambda _, number: pairs[number] if number < len(pairs) else None, delay_s=0.05)
    receiver, found, scores = Receiver(objects=finder, backend=backend), [], []
    while link.now_s < 0.3 + len(pairs) / 10:
        for frame in (receiver.rebuilder.decode(coded)(WHOLE) for coded in link.play(0.005)):
            found += [(link.now_s + 0.06, frame)] * bool(finder)
            vehicles = [Box(*each.corners) for each in labels[frame.number] if each.kind in ("car", "van", "truck")]
            mask = box_mask(vehicles, *frame.left.shape[:2])
            scores.append(psnr_db(pairs[frame.number].left[mask], frame.left[mask]))
        while found and found[0][0] <= link.now_s:
            link.remote.show(found.pop(0)[1])
    assert len(scores) == len(pairs)
    return round(float(np.mean(scores)), 2)


def test_a_finder_at_the_receiver_gives_most_of_a_detectors_gain(int8):
    """The same network runs at either end, so that only its place differs."""
    plain, own = vehicles_db(int8, "none"), vehicles_db(int8, None)
    steered = vehicles_db(int8, "none", open_finder(SHIPPED_BUNDLE))
    print(f"\nNo detector: {plain}. The transmitter's: {own}. The receiver's: {steered}.")
    assert steered - plain >= 0.7 * (own - plain) > 0
