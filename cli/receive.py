"""`receive`."""

import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import runtime
from ..common.errors import SemlinkError
from ..common.output_rule import OutputRule
from ..runtime import radio
from ..runtime.outputs.sinks import uses_standard_output
from ..runtime.outputs.streams.sinks import is_stream
from ..runtime.radio.sigmf import is_sigmf
from ..runtime.stream.reception import DEFAULT_FINISH_MS
from ..runtime.transport.links import is_udp
from .console import Status, say, stopped_by_signal
from .options.groups import Running
from .options.links import (
    LINK_HELP,
    InsecureOption,
    KeyFileOption,
    RosReceiveOption,
    RosSendOption,
    crossing_topics,
    refuse_for_symbols,
)
from .options.objects import BoxesOption, FinderOption, ReceiverCalibOption, finding
from .options.outputs import ChromaOption, OverwriteOption
from .options.shared import FramesOption
from .options.sound import with_sound_settings
from .options.view import View, ViewFileOption, ViewOption
from .summary import Meter, summarise


@with_sound_settings
def receive(
    link: Annotated[str, typer.Argument(metavar="LINK", help=LINK_HELP)],
    out: Annotated[
        list[str] | None,  # A Path would drop a slash from every URL.
        typer.Option(
            "--out",
            metavar="OUT",
            help="A folder; a file: .mp4, .mov, .mkv, .mcap, .jsonl, .wav; live video: rtsp://, srt://, udp://, -; "
            "ROS 2 topics: ros2:/PREFIX; or live objects: jsonl+tcp://, jsonl:-. Repeatable.",
        ),
    ] = None,
    record: Annotated[Path | None, typer.Option(metavar="FILE.sem", help="Keep the stream too, as it arrived.")] = None,
    http: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve a page to watch and steer on, and its JSON routes.")
    ] = None,
    frames: FramesOption = None,
    idle_timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop after this long without a packet, and not when a transmitter ends."),
    ] = None,
    key_file: KeyFileOption = None,
    one_way: Annotated[
        bool | None,
        typer.Option(
            "--one-way/--two-way",
            help="With a key, only a transmitter that answers is shown. Give --one-way if nothing can get back to it.",
            show_default=False,
        ),
    ] = None,
    insecure: InsecureOption = False,
    ros_send: RosSendOption = None,
    ros_receive: RosReceiveOption = None,
    overwrite: OverwriteOption = False,
    chroma: ChromaOption = 420,
    finish_ms: Annotated[
        float, typer.Option(help="A CPU restores a live frame's background within this time. inf: always whole.")
    ] = DEFAULT_FINISH_MS,
    sound: Annotated[
        bool, typer.Option("--sound", help="Generate sound, for the video or the folder's sound.wav.")
    ] = False,
    settings: runtime.SoundSettings | None = None,
    boxes: BoxesOption = False,
    finder: FinderOption = None,
    steer: Annotated[
        bool, typer.Option("--steer", help="Send what is found back, as key areas for the transmitter.")
    ] = False,
    calib: ReceiverCalibOption = None,
    view: ViewOption = False,
    view_file: ViewFileOption = None,
    *,
    running: Running,
) -> None:
    """Rebuild stereo video from a link or a recording."""
    outs, is_live = out or [], not is_sigmf(link) and is_udp(link)
    beside = next((Path(name) for name in outs if not is_stream(name)), record)
    viewing = View(view, view_file, beside, OutputRule(live=is_live, overwrite=overwrite))
    if steer and not is_live:
        raise SemlinkError("--steer is for a live link. Leave it out.")
    if not (steer or http or outs or record or viewing.wanted):
        raise SemlinkError("Give --out a folder or a video, or --record a FILE.sem, or --http HOST:PORT to watch.")
    shared = running.keywords
    shared |= finding(boxes or steer, finder, calib, running.open)
    if steer:
        shared |= {"steer": shared["objects"], "objects": boxes and shared["objects"]}
    topics = crossing_topics(link, ros_send, ros_receive)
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
            on_listening=lambda address: say(f"Listening on {address}"),
        )
    meter = Meter()
    with stopped_by_signal() as stop:
        with crossing, viewing.shown(stop) as show_frame, Status(frames) as status:

            def on_frame(frame: runtime.ReceivedFrame) -> None:
                show_frame(frame)
                status.update(f"Receiving {meter.tick()}, {frame.lost_fraction:.0%} lost")

            run(link, outs, frames=frames, overwrite=overwrite, chroma=chroma, stop=stop, on_frame=on_frame)
        with redirect_stdout(sys.stderr if uses_standard_output(outs) else sys.stdout):
            summarise("Received", receiver.report(), meter, running.json)
