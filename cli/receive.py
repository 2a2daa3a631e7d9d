"""`receive`."""

import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .. import runtime
from ..common.errors import SemlinkError
from ..common.output_rule import OutputRule
from ..common.progress import progress
from ..runtime import radio
from ..runtime.outputs.sinks import uses_standard_output
from ..runtime.outputs.streams.sinks import is_stream
from ..runtime.radio.sigmf import is_sigmf
from ..runtime.stream.reception import DEFAULT_FINISH_MS
from ..runtime.transport.links import is_udp
from . import options
from .console import say_listening, status, stopped_by_signal
from .foley import Generating
from .options import refuse_for_symbols
from .summary import Meter, summarise
from .view import View, ViewFileOption, ViewOption


def receive(
    link: Annotated[str, Argument(metavar="LINK", help=options.LINK_HELP)],
    out: Annotated[
        list[str] | None,  # A Path would drop a slash from every URL.
        Option(
            "--out",
            metavar="OUT",
            help="A folder; a file: .mp4, .mov, .mkv, .mcap, .jsonl, .wav; live video: rtsp://, srt://, udp://, -; "
            "ROS 2 topics: ros2:/PREFIX; or live objects: jsonl+tcp://, jsonl:-. Repeatable.",
        ),
    ] = None,
    record: Annotated[Path | None, Option(metavar="FILE.sem", help="Keep the stream too, as it arrived.")] = None,
    http: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve a page to watch and steer on, and its JSON routes.")
    ] = None,
    frames: options.Frames = None,
    idle_timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Stop after this long without a packet, and not when a transmitter ends."),
    ] = None,
    key_file: options.KeyFile = None,
    one_way: Annotated[
        bool | None,
        Option(
            "--one-way/--two-way",
            help="With a key, only a transmitter that answers is shown. Give --one-way if nothing can get back to it.",
            show_default=False,
        ),
    ] = None,
    insecure: options.Insecure = False,
    ros_send: options.RosSend = None,
    ros_receive: options.RosReceive = None,
    overwrite: options.Overwrite = False,
    chroma: Annotated[
        int,
        Option(metavar="420|444", help="A video's colour sampling. 444 keeps more detail, but few players show it."),
    ] = 420,
    finish_ms: Annotated[
        float, Option(help="A CPU restores a live frame's background within this time. inf: always whole.")
    ] = DEFAULT_FINISH_MS,
    sound: Annotated[bool, Option("--sound", help="Generate sound, for the video or the folder's sound.wav.")] = False,
    *,
    generating: Generating,
    boxes: Annotated[
        bool,
        Option("--boxes", help="Find objects in 3D: as KITTI results in a folder, drawn on a video, and as .jsonl."),
    ] = False,
    finder: options.Finder = None,
    steer: Annotated[
        bool, Option("--steer", help="Send what is found back, as key areas for the transmitter.")
    ] = False,
    calib: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Stereo calibration in place of the stream's. Give it twice for two files."),
    ] = None,
    view: ViewOption = False,
    view_file: ViewFileOption = None,
    running: options.Running,
) -> None:
    """Rebuild stereo video from a link or a recording."""
    outs, settings, is_live = out or [], generating.settings(), not is_sigmf(link) and is_udp(link)
    beside = next((Path(name) for name in outs if not is_stream(name)), record)
    viewing = View(view, view_file, beside, OutputRule(live=is_live, overwrite=overwrite))
    if steer and not is_live:
        raise SemlinkError("--steer is for a live link. Leave it out.")
    if not (steer or http or outs or record or viewing.wanted):
        raise SemlinkError("Give --out a folder or a video, or --record a FILE.sem, or --http HOST:PORT to watch.")
    if finder is not None and not (boxes or steer):
        raise SemlinkError("--finder is for finding objects. Add --boxes.")
    finds = finder is None or runtime.open_finder(finder, backend=running.open())
    shared = running.keywords
    shared |= {"objects": boxes and finds, "calib": calib}
    if steer:
        shared["steer"] = finds
    topics = options.crossing_topics(link, ros_send, ros_receive)
    crossing: AbstractContextManager[None] = nullcontext()
    receiver: runtime.Receiver | radio.RadioReceiver
    if is_sigmf(link):
        refuse_for_symbols(record=record, idle_timeout=idle_timeout, key_file=key_file, two_way=one_way is False)
        refuse_for_symbols(sound=sound or settings, http=http)
        receiver = radio.RadioReceiver(**shared)
        run = partial(radio.receive_symbols, receiver)
    else:
        if settings and not sound:
            raise SemlinkError("Some of these options are for sound. Add --sound.")
        receiver = runtime.Receiver(sound=settings or sound, finish_ms=finish_ms, **shared)
        crossing = runtime.ros_topics(receiver.remote, **topics)
        receiver.rebuilder.keeps_flow = viewing.wanted
        run = partial(
            runtime.receive,
            receiver,
            idle_timeout_s=idle_timeout,
            key_file=key_file,
            one_way=one_way is True,
            two_way=one_way is False,
            insecure=insecure,
            record=record,
            http=http,
            on_listening=say_listening,
            only_counts=not viewing.wanted,
        )
    meter = Meter()
    with stopped_by_signal() as stop:
        with crossing, viewing.shown(stop) as show_frame:

            def on_frame(frame: runtime.ReceivedFrame) -> None:
                show_frame(frame)
                progress(f"Receiving {meter.tick()}, {frame.lost_fraction:.0%} lost", meter.frames, frames)

            progress("Starting", 0, frames)
            run(link, outs, frames=frames, overwrite=overwrite, chroma=chroma, stop=stop, on_frame=on_frame)
        status.hide()
        with redirect_stdout(sys.stderr if uses_standard_output(outs) else sys.stdout):
            summarise("Received", receiver.report(), meter)
