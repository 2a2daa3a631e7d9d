"""`transmit`."""

import math
from collections import deque
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from typer import Option

from .. import runtime
from ..common.errors import SemlinkError
from ..common.progress import progress
from ..runtime import radio
from ..runtime.inputs.sources import Source
from ..runtime.radio.sigmf import is_sigmf
from ..runtime.transport.links import is_udp
from . import options
from .console import say, status, stopped_by_signal
from .foley import Wording
from .options import refuse_for_symbols
from .summary import Meter, summarise


def transmit(
    to: Annotated[str, Option(metavar="LINK", help=options.LINK_HELP)],
    source: Annotated[list[str] | None, options.SOURCE] = None,
    rig: Annotated[
        Path | None, Option(metavar="FILE.yaml", help="Several cameras in one bitrate, in place of a SOURCE.")
    ] = None,
    ratio: options.Ratio = None,
    bitrate: options.Bitrate = None,
    coding: options.Coding = "auto",
    size: Annotated[str | None, Option(metavar="WxH", help="The largest size at which a view is coded.")] = None,
    fps: Annotated[float | None, Option(help="Pairs a second. Default: a video's own, or 10.")] = None,
    frames: options.Frames = None,
    loop: Annotated[bool, Option("--loop", help="Play the source again and again.")] = False,
    region: options.Regions = None,
    detector: options.Detector = None,
    classes: options.Classes = None,
    calib: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="Stereo calibration from KITTI, OpenCV, ROS or EuRoC, with which raw views are rectified. "
            "Give it twice for two files. Default: a data set's own; none ignores that.",
        ),
    ] = None,
    mono: options.Mono = False,
    expected_loss: options.ExpectedLoss = None,
    key_file: options.KeyFile = None,
    insecure: options.Insecure = False,
    ros_send: options.RosSend = None,
    ros_receive: options.RosReceive = None,
    steering: Annotated[
        bool, Option("--steering/--no-steering", help="Whether the receiver may change settings, and ask for stills.")
    ] = True,
    overwrite: options.Overwrite = False,
    sound: Annotated[bool, Option("--sound", help="Also send what a receiver generates sound from.")] = False,
    *,
    wording: Wording,
    running: options.Running,
) -> None:
    """Send or record stereo video, with more bits for its objects."""
    if bool(source) == bool(rig):
        raise SemlinkError("Give a SOURCE, or --rig a file that lists cameras.")
    shared = running.keywords
    own: dict[str, Any] = {"regions": options.parse_regions(region), "detector": detector, "classes": classes}
    for_packets: dict[str, Any] = {"bitrate": bitrate, "expected_loss": expected_loss}
    for_sound = {"sound": sound, **vars(wording)}
    if is_sigmf(to):
        refuse_for_symbols(**for_packets, **for_sound, rig=rig, size=size, key_file=key_file, coding=coding != "auto")
    topics = options.crossing_topics(to, ros_send, ros_receive)
    transmitter: runtime.Rig | runtime.Transmitter | radio.RadioTransmitter
    with ExitStack() as opened:
        progress("Opening the source")
        if rig:
            for name in (name for name, value in (for_sound | {"ratio": ratio}).items() if value):
                raise SemlinkError(f"--{name} is for one SOURCE. Leave it out with --rig.")
            given = own | {"size": size, "fps": fps, "calib": calib, "mono": mono}
            defaults = {name: value for name, value in given.items() if value}
            transmitter, sources = runtime.open_rig(rig, **shared, **for_packets, coding=coding, defaults=defaults)
        else:
            sources = {"": runtime.open_source(source or (), fps, calib=calib, mono=mono)}
        for each in sources.values():
            opened.enter_context(each)
        status.hide()
        if pairs := sources.get(""):
            shared |= own | {"ratio": ratio, "fps": pairs.fps}
            if is_sigmf(to):
                refuse_for_symbols(mono=pairs.mono)
                transmitter = radio.RadioTransmitter(**shared)
            else:
                for_packets |= {"mono": pairs.mono, "sound": sound, "size": size, "coding": coding}
                captioner = wording.open_captioner(wait=not (pairs.live or is_udp(to)), sound=sound)
                transmitter = runtime.Transmitter(
                    **shared, **for_packets, captioner=captioner, prompt=wording.refined()
                )
            if detector or classes or running.bundle:
                say(str(transmitter.key_areas))
        played = {name: Source(s.looped, s.fps, None) if loop and not s.live else s for name, s in sources.items()}
        if isinstance(transmitter, radio.RadioTransmitter):
            send, unit = partial(radio.transmit_symbols, transmitter, played[""]), (1e-6, "Msymbol/s")
        else:
            guards: dict[str, Any] = {"key_file": key_file, "insecure": insecure, "steering": steering}
            opened.enter_context(runtime.ros_topics(cameras := runtime.Rig.of(transmitter), **topics))
            send, unit = partial(runtime.transmit, cameras, played, **guards), (8e-6, "Mbit/s")
        totals = [min(filter(None, (frames, each.frames)), default=0) for each in played.values()]
        total = sum(totals) if all(totals) else None
        is_live = any(each.live for each in played.values()) or (not is_sigmf(to) and is_udp(to))
        meter, sent = Meter(), deque[int](maxlen=math.ceil(all_fps := sum(each.fps for each in played.values())))
        with stopped_by_signal() as stop:

            def on_frame(size: int) -> None:
                sent.append(size)
                count, per_s = meter.tick(), (is_live and meter.pairs_per_s) or all_fps
                progress(f"Sending {count}, {unit[0] * fmean(sent) * per_s:.2f} {unit[1]}", meter.frames, total)

            send(to, frames=frames, overwrite=overwrite, stop=stop, on_frame=on_frame)
            about = {name: each.report() for name, each in sources.items()}
            summarise("Sent", {**transmitter.report(), "source": about.get("", about)}, meter)
