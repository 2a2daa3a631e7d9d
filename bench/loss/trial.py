"""Quality when packets are lost, for semlink and for x265 at the same bytes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...common.errors import SemlinkError
from ...engines.backend import Backend
from ...runtime.codec.independent.decoder import BlockDecoder
from ...runtime.receiver import Receiver
from ...runtime.support.psnr import psnr_db
from ...runtime.transmitter import Transmitter
from ...runtime.transport.impairment import Loss
from ...runtime.values.frames import Box, Image
from ...runtime.wire.erasure import MAX_DATA_ROWS
from ...runtime.wire.packets import FULL_PACKET_BYTES
from ...runtime.wire.parity import MAX_LOSS, Protection
from ..clips import Clip, key_psnr_db, known_mean, stacked, through_link
from ..peers import PEERS, at_size, decoded_video

CODERS = ("semlink", "semlink, told the loss", "x265", "x265 with parity, told the loss")
WITHOUT_PREDECESSOR = ("semlink, no frame before", "semlink, no frame before and no SpyNet")

Pictures = Mapping[int, Image]
"""The stacked pairs that were delivered, by number."""
Playing = Callable[[Loss], Pictures]


@dataclass(frozen=True)
class LossRow:
    """Means over the frames of every seed. A frame that was not delivered shows the one before, or grey."""

    coder: str
    loss: float
    burst: int
    size_bytes: int
    delivered: float
    psnr_db: float
    key_psnr_db: float | None
    worst_psnr_db: float


def compare_under_loss(
    clip: Clip,
    backend: Backend,
    ratio: float,
    losses: Sequence[float],
    bursts: Sequence[int],
    seeds: int,
    coders: Sequence[str] = CODERS,
    progress: Callable[[str], None] = lambda work: None,
) -> list[LossRow]:
    originals = clip.stacked()
    _check(originals, backend, losses, coders)
    clean, clean_bytes = through_link(
        Transmitter(ratio=ratio, coding="independent", backend=backend), Receiver(backend=backend), clip
    )
    key_areas = clip.vehicles or [frame.boxes[0] for frame in clean]
    coded: dict[tuple[str, float | None], tuple[Playing, int]] = {}
    rows = []
    for coder in coders:
        for loss in losses:
            told = loss if coder.endswith("told the loss") else None
            if (coder, told) not in coded:
                coded[coder, told] = (
                    _x265(clip, clean_bytes, told or 0)
                    if coder.startswith("x265")
                    else _semlink(clip, backend, ratio, told, coder)
                )
            play, size_bytes = coded[coder, told]
            for burst in bursts:
                progress(f"{coder}: {loss:.0%} lost")
                runs = (play(Loss(loss, burst, seed=seed)) for seed in range(seeds if loss else 1))
                delivered, whole, key = np.hstack([_scores(originals, run, key_areas) for run in runs])
                key_db = known_mean(key)
                figures = float(delivered.mean()), float(whole.mean()), key_db, float(whole.min())
                rows.append(LossRow(coder, loss, burst, size_bytes, *figures))
    return rows


def _check(originals: Sequence[Image], backend: Backend, losses: Sequence[float], coders: Sequence[str]) -> None:
    if not backend.bundle.preset.has_rate_control:
        raise SemlinkError("This measures the concealment of `edge`. Give an `edge` bundle.")
    if len({image.shape for image in originals}) > 1:
        raise SemlinkError("Loss is measured on a video, but these frames differ in size.")
    for loss in losses:
        if not 0 <= loss <= MAX_LOSS:
            raise SemlinkError(f"A loss must be a share from 0 to {MAX_LOSS:g}, such as 0.1; got {loss:g}.")
    for coder in coders:
        if coder not in CODERS + WITHOUT_PREDECESSOR:
            raise SemlinkError(f"There is no coder {coder!r}. Choose from: {'; '.join(CODERS + WITHOUT_PREDECESSOR)}.")


def _semlink(clip: Clip, backend: Backend, ratio: float, told: float | None, coder: str) -> tuple[Playing, int]:
    transmitter = Transmitter(ratio=ratio, coding="independent", expected_loss=told, backend=backend)
    sent = [transmitter.encode(pair.left, pair.right) for pair in clip.pairs]
    streams = [[frame] for frame in sent] if coder in WITHOUT_PREDECESSOR else [sent]

    def play(loss: Loss) -> Pictures:
        frames = []
        for stream in streams:
            receiver = Receiver(backend=backend)
            assert isinstance(receiver.rebuilder.decoder, BlockDecoder)
            receiver.rebuilder.decoder.conceals_from_other_view = not coder.endswith("no SpyNet")
            arrived = [packet for packets in stream for packet in packets if not loss.is_lost()]
            frames += [frame for packet in arrived for frame in receiver.push(packet)] + receiver.flush()
        return {frame.number: stacked(frame) for frame in frames}

    return play, sum(len(packet) for packets in sent for packet in packets)


def _x265(clip: Clip, target_bytes: int, told: float) -> tuple[Playing, int]:
    """It pays for no packet headers. Its parity is what semlink gives key areas, and is counted, not computed."""

    def parity(packets: int) -> int:
        return Protection.against(told, packets, 0).key if told else 0

    data_share = MAX_DATA_ROWS / (MAX_DATA_ROWS + parity(MAX_DATA_ROWS))
    coded = at_size(PEERS["x265"], clip.stacked(), clip.fps, round(target_bytes * data_share))

    def groups(data: bytes) -> list[int]:
        packets = math.ceil(len(data) / FULL_PACKET_BYTES)
        return list(map(len, np.array_split(range(packets), math.ceil(packets / MAX_DATA_ROWS))))

    def up_to_first_gap(data: bytes, loss: Loss) -> bytes:
        present: list[bool] = []
        for count in groups(data):
            lost = [loss.is_lost() for _ in range(count + parity(count))]
            present += [sum(lost) <= parity(count) or not each for each in lost[:count]]
        return data[: FULL_PACKET_BYTES * [*present, False].index(False)]

    parity_bytes = FULL_PACKET_BYTES * sum(parity(count) for data in coded.video_frames for count in groups(data))
    return (
        lambda loss: decoded_video("hevc", [up_to_first_gap(data, loss) for data in coded.video_frames]),
        coded.size_bytes + parity_bytes,
    )


def _scores(originals: Sequence[Image], pictures: Pictures, key_areas: Sequence[Sequence[Box]]) -> list[list[float]]:
    """For each frame: whether it was delivered, its PSNR, and its key area's or NaN."""
    shown, scores = np.full_like(originals[0], 128), []
    for number, (original, boxes) in enumerate(zip(originals, key_areas, strict=True)):
        shown = pictures.get(number, shown)
        scores.append((number in pictures, psnr_db(original, shown), key_psnr_db(original, shown, boxes)))
    return np.transpose(scores).tolist()  # type: ignore[no-any-return]
