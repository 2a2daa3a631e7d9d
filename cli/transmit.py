"""`transmit`."""

import math
from collections import deque
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from .. import runtime
from ..common.errors import SemlinkError
from ..runtime import radio
from ..runtime.inputs.sources import Source
from ..runtime.radio.sigmf import is_sigmf
from ..runtime.transport.links import is_udp
from .console import Status, say, stopped_by_signal
from .options.groups import Running
from .options.links import (
    LINK_HELP,
    BitrateOption,
    CodingOption,
    ExpectedLossOption,
    InsecureOption,
    KeyFileOption,
    RatioOption,
    RosReceiveOption,
    RosSendOption,
    crossing_topics,
    refuse_for_symbols,
)
from .options.objects import ClassesOption, DetectorOption
from .options.outputs import OverwriteOption
from .options.shared import (
    SOURCE,
    CalibOption,
    FramesOption,
    MonoOption,
    RegionOption,
    parse_regions,
)
from .options.sound import CaptionerOption, PromptOption, RefineOption, model_captioner, refined
from .summary import Meter, summarise


def transmit(
    to: Annotated[str, typer.Option(metavar="LINK", help=LINK_HELP)],
    source: Annotated[list[str] | None, SOURCE] = None,
    rig: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="Several cameras in one bitrate, in place of a SOURCE.")
    ] = None,
    ratio: RatioOption = None,
    bitrate: BitrateOption = None,
    coding: CodingOption = "auto",
    size: Annotated[str | None, typer.Option(metavar="WxH", help="The largest size at which a view is coded.")] = None,
    fps: Annotated[float | None, typer.Option(help="Pairs a second. Default: a video's own, or 10.")] = None,
    frames: FramesOption = None,
    loop: Annotated[bool, typer.Option("--loop", help="Play the source again and again.")] = False,
    region: RegionOption = None,
    detector: DetectorOption = None,
    classes: ClassesOption = None,
    calib: CalibOption = None,
    mono: MonoOption = False,
    expected_loss: ExpectedLossOption = None,
    key_file: KeyFileOption = None,
    insecure: InsecureOption = False,
    ros_send: RosSendOption = None,
    ros_receive: RosReceiveOption = None,
    steering: Annotated[
        bool,
        typer.Option("--steering/--no-steering", help="Whether the receiver may change settings, and ask for stills."),
    ] = True,
    overwrite: OverwriteOption = False,
    sound: Annotated[bool, typer.Option("--sound", help="Also send what a receiver generates sound from.")] = False,
    prompt: PromptOption = None,
    refine: RefineOption = None,
    captioner: CaptionerOption = None,
    *,
    running: Running,
) -> None:
    """Send or record stereo video, with more bits for its objects."""
    if bool(source) == bool(rig):
        raise SemlinkError("Give a SOURCE, or --rig a file that lists cameras.")
    shared = running.keywords
    own: dict[str, Any] = {"regions": parse_regions(region), "detector": detector, "classes": classes}
    for_packets: dict[str, Any] = {"bitrate": bitrate, "expected_loss": expected_loss}
    for_sound = {"sound": sound, "prompt": prompt, "refine": refine, "captioner": captioner}
    if is_sigmf(to):
        refuse_for_symbols(**for_packets, **for_sound, rig=rig, size=size, key_file=key_file, coding=coding != "auto")
    topics = crossing_topics(to, ros_send, ros_receive)
    transmitter: runtime.Rig | runtime.Transmitter | radio.RadioTransmitter
    with ExitStack() as opened:
        with Status() as status:
            status.update("Opening the source")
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
        if pairs := sources.get(""):
            shared |= own | {"ratio": ratio, "fps": pairs.fps}
            if is_sigmf(to):
                refuse_for_symbols(mono=pairs.mono)
                transmitter = radio.RadioTransmitter(**shared)
            else:
                for_packets |= {"mono": pairs.mono, "sound": sound, "size": size, "coding": coding}
                for_packets["captioner"] = model_captioner(
                    captioner, prompt, wait=not (pairs.live or is_udp(to)), sound=sound
                )
                transmitter = runtime.Transmitter(**shared, **for_packets, prompt=refined(prompt, refine))
            if detector or classes or running.bundle:
                say(str(transmitter.key_areas))
        played = {name: Source(s.looped, s.fps, None) if loop and not s.live else s for name, s in sources.items()}
        if isinstance(transmitter, radio.RadioTransmitter):
            send, unit = partial(radio.transmit_symbols, transmitter, played[""]), (1e-6, "Msymbol/s")
        else:
            options: dict[str, Any] = {"key_file": key_file, "insecure": insecure, "steering": steering}
            opened.enter_context(runtime.ros_topics(cameras := runtime.Rig.of(transmitter), **topics))
            send, unit = partial(runtime.transmit, cameras, played, **options), (8e-6, "Mbit/s")
        totals = [min(filter(None, (frames, each.frames)), default=0) for each in played.values()]
        is_live = any(each.live for each in played.values()) or (not is_sigmf(to) and is_udp(to))
        meter, sent = Meter(), deque[int](maxlen=math.ceil(all_fps := sum(each.fps for each in played.values())))
        with stopped_by_signal() as stop:
            with Status(sum(totals) if all(totals) else None) as status:

                def on_frame(size: int) -> None:
                    sent.append(size)
                    count, per_s = meter.tick(), (is_live and meter.pairs_per_s) or all_fps
                    status.update(f"Sending {count}, {unit[0] * fmean(sent) * per_s:.2f} {unit[1]}")

                send(to, frames=frames, overwrite=overwrite, stop=stop, on_frame=on_frame)
            about = {name: each.report() for name, each in sources.items()}
            summarise("Sent", {**transmitter.report(), "source": about.get("", about)}, meter, running.json)
