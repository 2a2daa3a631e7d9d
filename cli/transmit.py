"""`transmit`."""

from functools import partial
from typing import Annotated, Any

import typer

from .. import runtime
from ..engines.backend import DEFAULT_BACKEND
from ..runtime import radio
from ..runtime.inputs.sources import Source
from ..runtime.radio.sigmf import is_sigmf
from ..runtime.transport.links import is_udp
from .console import Status, say, stopped_by_signal
from .options.links import (
    LINK_HELP,
    CodingOption,
    ExpectedLossOption,
    InsecureOption,
    KeyFileOption,
    refuse_for_symbols,
)
from .options.outputs import OverwriteOption
from .options.shared import (
    BackendOption,
    BundleOption,
    CalibOption,
    FramesOption,
    JsonOption,
    MonoOption,
    PrecisionOption,
    RegionOption,
    SourceArgument,
    parse_regions,
)
from .options.sound import CaptionerOption, PromptOption, RefineOption, model_captioner, refined
from .summary import Meter, summarise


def transmit(
    source: SourceArgument,
    to: Annotated[str, typer.Option(metavar="LINK", help=LINK_HELP)],
    ratio: Annotated[float | None, typer.Option(help="Raw 24-bit bytes over bytes sent. Default: 30.")] = None,
    bitrate: Annotated[str | None, typer.Option(help="Bits a second, such as 2M, in place of --ratio.")] = None,
    coding: CodingOption = "auto",
    size: Annotated[str | None, typer.Option(metavar="WxH", help="The largest size at which a view is coded.")] = None,
    fps: Annotated[float | None, typer.Option(help="Pairs a second. Default: a video's own, or 10.")] = None,
    frames: FramesOption = None,
    loop: Annotated[bool, typer.Option("--loop", help="Play the source again and again.")] = False,
    region: RegionOption = None,
    detector: Annotated[
        str | None, typer.Option(metavar="FILE.onnx|none", help="Your own YOLO file in place of the shipped detector.")
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(metavar="NAME[:WEIGHT],...", help="The classes that are key areas, and how much each matters."),
    ] = None,
    calib: CalibOption = None,
    mono: MonoOption = False,
    expected_loss: ExpectedLossOption = None,
    key_file: KeyFileOption = None,
    insecure: InsecureOption = False,
    overwrite: OverwriteOption = False,
    sound: Annotated[bool, typer.Option("--sound", help="Also send what a receiver generates sound from.")] = False,
    prompt: PromptOption = None,
    refine: RefineOption = None,
    captioner: CaptionerOption = None,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Send or record stereo video, with more bits for its objects."""
    with Status() as status:
        status.update("Opening the source")
        pairs = runtime.open_source(source, fps, calib=calib, mono=mono)
    with pairs:
        shared: dict[str, Any] = {"bundle": bundle, "backend": backend, "precision": precision}
        shared |= {"ratio": ratio, "fps": pairs.fps, "regions": parse_regions(region)}
        shared |= {"detector": detector, "classes": classes}
        for_packets: dict[str, Any] = {"bitrate": bitrate, "expected_loss": expected_loss, "mono": pairs.mono}
        for_packets |= {"sound": sound, "size": size}
        transmitter: runtime.Transmitter | radio.RadioTransmitter
        if is_sigmf(to):
            refuse_for_symbols(**for_packets, key_file=key_file, prompt=prompt, refine=refine, coding=coding != "auto")
            refuse_for_symbols(captioner=captioner)
            transmitter = radio.RadioTransmitter(**shared)
            send, unit = partial(radio.transmit_symbols, transmitter), (1e-6, "Msymbol/s")
        else:
            is_live = pairs.live or is_udp(to)
            for_packets["captioner"] = model_captioner(captioner, prompt, wait=not is_live, sound=sound)
            transmitter = runtime.Transmitter(**shared, **for_packets, coding=coding, prompt=refined(prompt, refine))
            send, unit = partial(runtime.transmit, transmitter, key_file=key_file, insecure=insecure), (8e-6, "Mbit/s")
        if detector or classes or bundle:
            say(str(transmitter.key_areas))
        meter, total = Meter(), min(filter(None, (frames, None if loop else pairs.frames)), default=None)
        with stopped_by_signal() as stop:
            with Status(total) as status:
                send(
                    Source(pairs.looped, pairs.fps, None) if loop and not pairs.live else pairs,
                    to,
                    frames=frames,
                    overwrite=overwrite,
                    stop=stop,
                    on_frame=lambda sent: status.update(
                        f"Sending {meter.tick()}, {unit[0] * sent * pairs.fps:.2f} {unit[1]}"
                    ),
                )
            summarise("Sent", {**transmitter.report(), "source": pairs.report()}, meter, json)
