"""Outputs that are watched as they come: video with its boxes drawn, and objects as JSON Lines."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import av

from ....common.addresses import printable_address, split_url
from ....common.errors import SemlinkError
from ...objects.results import frame_facts, json_line
from ...support.clock import OutputClock
from ...support.ros_node import ROS_SCHEME, ros_library, topic_name
from ...values.frames import ReceivedFrame
from ..h264 import VideoTrack
from ..sink import Contents, Sink, side_by_side
from . import consumers
from .feed import Connect, Feed
from .ros import ros_publisher

STANDARD_VIDEO, STANDARD_LINES = "-", "jsonl:-"
VIDEO_SCHEMES, LINES_SCHEME = ("rtsp", "srt", "udp"), "jsonl+tcp"
_QUALITY = {"crf": "20", "g": "1000", "x264-params": "repeat-headers=1"}
_KEY_INTERVAL_S = 1.0
"""The longest that a new viewer waits for a picture."""
_BACKLOG_FRAMES, _LIVE_VIDEO_BACKLOG_FRAMES = 16, 2
"""A picture that waits is delay that its viewer sees."""
_log = logging.getLogger(__name__)

_Open = Callable[[], AbstractContextManager[BinaryIO]]


def is_stream(name: str) -> bool:
    return name in (STANDARD_VIDEO, STANDARD_LINES) or bool(split_url(name)[0]) or Path(name).is_fifo()


def takes_lines(name: str) -> bool:
    scheme = split_url(name)[0]
    return scheme == LINES_SCHEME or name == STANDARD_LINES or (not scheme and name.lower().endswith(".jsonl"))


@contextmanager
def open_stream_sink(name: str, contents: Contents, *, live: bool) -> Iterator[Sink]:
    """From a file, a pipe gets every frame at its own pace, and an address gets them at theirs."""
    scheme, rest = split_url(name)
    shown = printable_address(name) if name not in (STANDARD_VIDEO, STANDARD_LINES) else "The standard output"
    address = f"{scheme}://{rest}" if scheme else name
    if scheme == ROS_SCHEME:
        ros_library()
        connect: Connect = partial(ros_publisher, topic_name(rest) if rest.strip("/") else "")
        backlog_frames = _LIVE_VIDEO_BACKLOG_FRAMES if live else _BACKLOG_FRAMES
    elif takes_lines(name):
        reach = _consumer(address, live=live)
        if not contents.objects:
            raise SemlinkError(f"{shown} would get objects alone. Give --boxes.")
        connect, backlog_frames = partial(_lines, reach), _BACKLOG_FRAMES
    else:
        if contents.sound:
            _log.warning("%s gets no sound, which is generated seconds after its pictures.", shown)
        connect = partial(_video, _consumer(address, live=live), "nut" if scheme else "mpegts", contents.chroma)
        backlog_frames = _LIVE_VIDEO_BACKLOG_FRAMES if live else _BACKLOG_FRAMES
    if not (live or scheme):
        with connect() as send:
            yield Sink(send)
        return
    with Feed(shown, connect, backlog_frames=backlog_frames, paced=not live) as feed:
        yield Sink(lambda frame: feed.write(_own_copy(frame)))


def _consumer(name: str, *, live: bool) -> _Open:
    scheme = split_url(name)[0]
    if name == STANDARD_VIDEO and os.isatty(1):
        raise SemlinkError("--out - writes video to the standard output. Pipe it to a player: ... --out - | ffplay -")
    if name in (STANDARD_VIDEO, STANDARD_LINES):
        return consumers.standard_output
    if not scheme:
        return partial(consumers.named_pipe, Path(name)) if live else lambda: Path(name).open("wb")
    if scheme not in (*VIDEO_SCHEMES, LINES_SCHEME):
        schemes = ", ".join([*VIDEO_SCHEMES, ROS_SCHEME])
        raise SemlinkError(
            f"Cannot write to {printable_address(name)}. Video goes by {schemes}; objects by {LINES_SCHEME}."
        )
    consumers.check_address(name)
    return partial(consumers.tcp_connection if scheme == LINES_SCHEME else consumers.video_publisher, name)


def _own_copy(frame: ReceivedFrame) -> ReceivedFrame:
    """The caller may draw on its arrays while this one still waits."""
    left = frame.left.copy()
    return replace(frame, left=left, right=left if frame.right is frame.left else frame.right.copy())


@contextmanager
def _lines(reach: _Open) -> Iterator[Callable[[ReceivedFrame], None]]:
    with reach() as file:

        def send(frame: ReceivedFrame) -> None:
            file.write(json_line(frame).encode())
            file.flush()

        yield send


@contextmanager
def _video(reach: _Open, muxer: str, chroma: int) -> Iterator[Callable[[ReceivedFrame], None]]:
    clock, key_s = OutputClock(), -math.inf
    track: VideoTrack | None = None
    # FFmpeg writes to memory, so that a write which fails or stalls is ours alone.
    coded = _Pending()
    with reach() as file, av.open(coded, "w", muxer, container_options={"flush_packets": "1"}) as container:

        def send(frame: ReceivedFrame) -> None:
            nonlocal track, key_s
            picture, time_s = side_by_side(frame), clock.tick(frame.time_s)
            track = track or VideoTrack(container, picture, 1 / clock.interval_s, chroma, _QUALITY)
            if key := time_s - key_s >= _KEY_INTERVAL_S - 1e-3:
                key_s = time_s
            track.write(picture, time_s, clock.interval_s, frame_facts(frame), key=key)
            file.write(coded)
            file.flush()
            coded.clear()

        yield send


class _Pending(bytearray):
    def write(self, data: bytes) -> None:
        self.extend(data)
