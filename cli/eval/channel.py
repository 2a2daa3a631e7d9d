"""`eval channel`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import chosen, needs_extra
from ...common.plurals import counted
from ...engines.bundle.bundle import Bundle
from ...engines.parts.radio import RADIO
from ...runtime.radio.channel import MODELS
from ..console import Status, figure, show, show_json, show_table
from ..options.groups import Running
from ..options.outputs import OverwriteOption
from ..options.shared import (
    RegionOption,
    SourceArgument,
    parse_regions,
    provenance,
)
from .shared import MeasuredFrames, PlotOption, claimed_plot, key_area_name

_MOST_COLUMNS = 8


def channel(
    source: SourceArgument,
    snr: Annotated[
        list[float] | None, typer.Option(metavar="DB", help="Repeatable. Default: every dB from 0 to 20.")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option("--model", "--fading", help="awgn or rayleigh. Default: both.")
    ] = None,
    ratio: Annotated[
        float | None, typer.Option(help="Take the symbols of a stream at this ratio. Default: 30.")
    ] = None,
    frames: MeasuredFrames = 12,
    peer: Annotated[
        list[str] | None, typer.Option(help="Only these: JPEG, x265, 'semlink packets', or none. Repeatable.")
    ] = None,
    blocks: Annotated[int, typer.Option(min=1, max=100_000, help="LDPC blocks for each error rate.")] = 64,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    region: RegionOption = None,
    out: PlotOption = Path("channel.png"),
    overwrite: OverwriteOption = False,
    *,
    running: Running,
) -> None:
    """Measure the radio's PSNR against SNR. JPEG and x265, with LDPC and QAM, get as many symbols."""
    with needs_extra("radio-eval", "Measuring the channel codec"):
        from ...bench.clips import load_clip
        from ...bench.plots import plot_channels
        from ...bench.radio.trial import PEERS, SYMBOLS, compare_channels, curves, steepest_db_per_db
    peers = [name for name in chosen("peer", peer or PEERS, (*PEERS, "none")) if name in PEERS]
    plot = claimed_plot(out, "channel.png", source, overwrite=overwrite)
    opened, clip = running.open(), load_clip(source, frames)
    with Status() as status:
        points = compare_channels(
            clip,
            opened,
            ratio=ratio,
            models=[name.lower() for name in model or MODELS],
            snrs_db=snr or range(21),
            peers=peers,
            regions=parse_regions(region),
            blocks=blocks,
            seed=seed,
            progress=status.update,
        )
    by_model = {name: curves(points, name) for name in dict.fromkeys(point.model for point in points)}
    with plot:
        plot_channels(by_model, key_area := key_area_name(clip), plot.place)
    steepest = {name: steepest_db_per_db(found[SYMBOLS]) for name, found in by_model.items()}
    untrained = Bundle.open(running.bundle, RADIO).manifest.untrained
    if running.json:
        about = {"frames": len(clip.pairs), **provenance(opened), "untrained": untrained, "key_area": key_area}
        show_json({**about, "plot": plot.place, "steepest_db_per_db": steepest, "rows": list(map(asdict, points))})
        return
    for name, found in by_model.items():
        shown = slice(None, None, -(-len(found[SYMBOLS]) // _MOST_COLUMNS))
        rows = [
            (coder, f"{curve[0].symbols:,}", *(f"{p.psnr_db:.1f} / {figure(p.key_psnr_db, 1)}" for p in curve[shown]))
            for coder, curve in found.items()
        ]
        show_table((name, "Symbols", *(f"{point.snr_db:g} dB" for point in found[SYMBOLS][shown])), rows)
        show(f"The steepest step of {SYMBOLS} is {figure(steepest[name])} dB per dB.")
        show("")
    show(f"RGB PSNR in dB of the whole frame / the left view's {key_area}. A lost frame is scored as plain grey.")
    weights = ", with untrained weights" if untrained else ""
    show(f"{counted(len(clip.pairs), 'pair')} on {opened.name} {opened.precision}{weights}. The plot is {plot.place}.")
