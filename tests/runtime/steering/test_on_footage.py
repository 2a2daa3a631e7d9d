"""What sharing and a server's finder gain on real footage. With -s, they print the figures in docs/figures.md."""

import heapq
import itertools

import numpy as np
import pytest
from semlink.engines.bundle.bundle import SHIPPED_BUNDLE
from semlink.runtime import Box, Receiver, Rig, StereoPair, Transmitter, open_finder, open_source
from semlink.runtime.codec.protocol import WHOLE
from semlink.runtime.inputs.datasets.labels import label_files, read_labels
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.values.frames import box_mask
from semlink.runtime.wire.outbound import Allowance
from steered_link import SteeredLink
from support import DATA

pytestmark = [pytest.mark.long, pytest.mark.skipif(not DATA.exists(), reason="It needs ../shared/data.")]
CLIPS = {"road": "road", "town": "town.mp4", "night": "night.mp4", "conveyor": "conveyor.mp4"}
SECONDS, SETTLED_S, SCORED_PER_S = 7, 2, 2
TWO_WAY = Allowance(seal_bytes=36, header_bytes=28, has_feedback=True, round_trip_s=0.04)


def left_views(name):
    """Played back and forth, with their rate."""
    with open_source(DATA / "video" / CLIPS[name], mono=name in ("town", "night")) as source:
        views = [pair.left for pair in source]
        return list(itertools.islice(itertools.cycle(views + views[-2:0:-1]), round(SECONDS * source.fps))), source.fps


def qualities_db(clips, encode, backend):
    receiver, scores, sent = Receiver(backend=backend), {name: [] for name in clips}, []
    turns = heapq.merge(*([(n / fps, name, n) for n in range(len(views))] for name, (views, fps) in clips.items()))
    for time_s, name, number in turns:
        views = clips[name][0]
        packets = encode(StereoPair(views[number], views[number], time_s, number=number, camera=name))
        sent.append((time_s, sum(len(packet) + 64 for packet in packets)))
        for coded in (coded for packet in packets for coded in receiver.assembler.push(packet)):
            finish, own = receiver.rebuilder.decode(coded), coded.header
            if own.time_s >= SETTLED_S + len(scores[name]) / SCORED_PER_S:
                scores[name].append(psnr_db(views[own.source_number], finish(WHOLE).left))
    times_s, sizes = np.transpose(sent)
    most_bps = max(8 * sizes[(times_s >= start_s) & (times_s < start_s + 0.9999)].sum() for start_s in times_s)
    return {name: round(float(np.mean(own)), 2) for name, own in scores.items()}, most_bps


def test_the_hardest_camera_gains_by_sharing_and_no_sharp_one_is_ruined(int8):
    clips, rig = {name: left_views(name) for name in CLIPS}, Rig(bitrate="1M", backend=int8)
    alone = {}
    for name, (_, fps) in clips.items():
        rig.add(name, fps=fps, mono=True)
        alone[name] = Rig.of(Transmitter(bitrate="250k", fps=fps, mono=True, camera=name, backend=int8))
    fixed, _ = qualities_db(clips, lambda pair: alone[pair.camera].encode(pair, TWO_WAY, pair.time_s), int8)
    shared, most_bps = qualities_db(clips, lambda pair: rig.encode(pair, TWO_WAY, pair.time_s), int8)
    cameras = {name: (own["share"], own["frames"], own["coded_size"]) for name, own in rig.report()["cameras"].items()}
    print(f"\nFixed: {fixed}\nShared: {shared}\nFullest second: {most_bps:.0f}\n{cameras}")
    hardest = min(fixed, key=fixed.get)
    assert most_bps <= 1e6
    assert all(cameras[name][1] >= 0.95 * len(views) for name, (views, _) in clips.items())
    assert shared[hardest] >= fixed[hardest] + 1.5
    assert all(shared[name] >= 30 for name in fixed if fixed[name] > 30)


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
