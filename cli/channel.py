"""`channel`."""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..common.errors import SemlinkError
from ..common.plurals import counted
from ..common.progress import progress
from ..runtime.radio import Channel, pass_symbols
from ..runtime.radio.sigmf import is_sigmf
from ..runtime.stream.budget import parse_bitrate
from ..runtime.transport.impairment import Capacities, ChannelCounts, Impairments, Trace
from ..runtime.transport.links import is_udp
from ..runtime.transport.relay import relay_recording, relay_udp
from . import options
from .console import say_listening, show, show_json, stopped_by_signal
from .options import refuse_for_symbols

_STATUS_PACKETS = 50


def channel(
    link: Annotated[str, Argument(metavar="LINK", help="udp://HOST:PORT to listen on, FILE.sem, or FILE.sigmf-data.")],
    to: Annotated[str, Option(metavar="LINK", help="A link of the same kind.")],
    loss: Annotated[float, Option(help="The share of packets to lose, such as 0.1.")] = 0.0,
    burst: Annotated[int, Option(help="Lose this many in a row.")] = 1,
    varied: Annotated[bool, Option("--varied", help="Make --burst the mean length of a burst.")] = False,
    duplicate: Annotated[float, Option(help="The share to deliver twice.")] = 0.0,
    reorder: Annotated[float, Option(help="The share to hold back by --reorder-ms.")] = 0.0,
    reorder_ms: float = 10.0,
    delay_ms: Annotated[float, Option(help="In each direction.")] = 0.0,
    jitter_ms: Annotated[float, Option(help="A further delay, from none to this. It keeps the order.")] = 0.0,
    capacity: Annotated[
        list[str] | None,
        Option(metavar="RATE[@SECONDS]", help="Bits a second, from that long after the first packet. Repeatable."),
    ] = None,
    trace: options.Trace = None,
    queue_ms: Annotated[float, Option(help="Drop what would wait longer than this for the capacity.")] = 500.0,
    one_way: options.OneWay = False,
    snr: Annotated[float | None, Option(metavar="DB", help="For symbols, the signal-to-noise ratio.")] = None,
    model: Annotated[str | None, Option("--model", "--fading", help="For symbols, awgn (default) or rayleigh.")] = None,
    seed: int = 0,
    idle_timeout: Annotated[float, Option(metavar="SECONDS", help="Stop after this long idle.")] = math.inf,
    insecure: Annotated[bool, Option("--insecure", help="Relay from or to other machines.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Pass a link through a bad network, or symbols through noise. The same seed gives the same result."""
    if is_sigmf(link) or is_sigmf(to) or snr is not None or model:
        refuse_for_symbols(loss=loss > 0, burst=burst > 1, varied=varied, duplicate=duplicate > 0, reorder=reorder > 0)
        refuse_for_symbols(delay_ms=delay_ms > 0, jitter_ms=jitter_ms > 0, capacity=capacity or None, trace=trace)
        _through_noise(link, to, snr, model, seed, overwrite)
        return
    if is_udp(link) != is_udp(to):
        raise SemlinkError("A channel joins two UDP links, or two recordings. `receive --record` records a UDP link.")
    if trace and capacity:
        raise SemlinkError("A trace sets the capacity. Give --trace or --capacity, and not both.")
    impairments = Impairments(
        loss=loss,
        burst=burst,
        varied_bursts=varied,
        duplicate=duplicate,
        reorder=reorder,
        reorder_s=reorder_ms / 1e3,
        delay_s=delay_ms / 1e3,
        jitter_s=jitter_ms / 1e3,
        capacities=parse_capacities(capacity or []),
        trace=Trace.read(trace) if trace else None,
        queue_s=queue_ms / 1e3,
    )

    def on_counts(counts: ChannelCounts) -> None:
        if counts.packets % _STATUS_PACKETS == 0:
            progress(_summary(counts))

    shared: dict[str, Any] = {"seed": seed, "on_counts": on_counts}
    if not is_udp(link):
        _show(relay_recording(Path(link), Path(to), impairments, overwrite=overwrite, **shared))
        return
    shared |= {"one_way": one_way, "insecure": insecure, "idle_timeout_s": idle_timeout}
    with stopped_by_signal() as stop:
        _show(relay_udp(link, to, impairments, stop=stop, on_listening=say_listening, **shared))


def _show(counts: ChannelCounts) -> None:
    show_json(counts)
    show(_summary(counts))


def _through_noise(source: str, to: str, snr_db: float | None, model: str | None, seed: int, overwrite: bool) -> None:
    if snr_db is None:
        raise SemlinkError("A channel for symbols needs --snr, in dB.")
    noisy = Channel(snr_db, model or "awgn", seed)
    symbols = pass_symbols(noisy, source, to, overwrite=overwrite)
    show_json({"symbols": symbols, "model": noisy.model, "snr_db": snr_db, "seed": seed})
    show(f"Passed {symbols:,} symbols through {noisy.model} at {snr_db:g} dB, to {to}.")


def parse_capacities(texts: list[str]) -> Capacities:
    capacities = []
    for text in texts:
        rate, _, start = text.partition("@")
        try:
            start_s, rate_bps = float(start.strip().removesuffix("s") or 0), parse_bitrate(rate)
            if not (start_s >= 0 and rate_bps > 0):
                raise ValueError
        except ValueError:
            raise SemlinkError(
                f"A capacity is a rate above 0, such as 4M, or 2M@10 from 10 s on; got {text!r}."
            ) from None
        capacities.append((start_s, rate_bps))
    return sorted(capacities)


def _summary(counts: ChannelCounts) -> str:
    return (
        f"{counted(counts.packets, 'packet')}: {counts.lost} lost, {counts.overflowed} dropped by the queue, "
        f"{counts.duplicated} duplicated, {counts.reordered} reordered."
    )
