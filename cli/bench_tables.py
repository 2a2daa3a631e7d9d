"""A benchmark's report, and a comparison of two, as tables."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..bench.latency.compare import Change
from ..bench.latency.report import LinkRow, Quality, Report, Times, UdpRow
from ..common.plurals import counted
from .console import figure, show, show_filled, show_table

_STATISTICS = ("min", "mean", "p50", "p90", "p95", "p99", "max")
_QUALITY = ("Ratio", "PSNR", "Key PSNR")
_SIDES = ("transmitter", "receiver")


def show_report(report: Report) -> None:
    workload = report.workload
    show(
        f"{report.backend} {report.precision}, on {counted(workload.frames, 'pair')} of "
        f"{workload.size[0]}x{workload.size[1]} at {workload.ratio:g}x. Times are in milliseconds, and PSNR in dB."
    )
    show("; ".join(f"{name}: {value}" for name, value in report.environment.items()))
    for name, reason in report.absent_peers.items():
        show(f"The peer {name} is absent: {reason}.")
    if report.stages:
        _show_stages(report)
    if report.link:
        _heading("Each end flat out, in memory")
        headings = ("Coder", "End", *_STATISTICS, "Over semlink", "Outside networks", *_QUALITY)
        show_filled(headings, [line for row in report.link for line in _link_lines(row, report.link[0])])
        if not all(row.is_per_frame for row in report.link):
            show("* It holds frames back, so each of its times is the mean of a whole play.")
    if report.udp:
        _show_udp(report.udp)
    if report.startup_ms:
        _heading("From starting the command to its first frame")
        show_filled(("Command", *_STATISTICS), [(name, *_cells(each, 0)) for name, each in report.startup_ms.items()])
    if report.scaling:
        _show_scaling(report.scaling)
    show()


def show_changes(changes: Sequence[Change]) -> None:
    lines = []
    for change in changes:
        share = f"{change.after / change.before - 1:+.1%}" if change.before and change.after is not None else "-"
        verdict = "" if change.verdict == "same" else change.verdict
        lines.append((change.figure, *map(figure, (change.before, change.after, change.allowed)), share, verdict))
    show_table(("Figure", "A", "B", "May move by", "Change", ""), lines)
    counts = Counter(change.verdict for change in changes)
    show(f"{counts['worse']} worse, {counts['missing']} missing, {counts['better']} better, {counts['same']} the same.")


def _heading(text: str) -> None:
    show()
    show(text)


def _cells(times: Times, decimals: int = 1) -> list[str]:
    return [figure(getattr(times, name), decimals) for name in _STATISTICS]


def _quality_cells(quality: Quality) -> tuple[str, ...]:
    if quality.untrained:
        return figure(quality.ratio, 1), "untrained", "-"
    return figure(quality.ratio, 1), figure(quality.psnr_db), figure(quality.key_psnr_db)


def _show_stages(report: Report) -> None:
    _heading("Each stage alone")
    lines = []
    for row in report.stages:
        share = "-" if row.share_of_peak is None else f"{row.share_of_peak:.0%}"
        about = figure(row.gmacs, 3), share, f"{row.reference_error:.0%}" + ", untrained" * row.untrained
        lines.append((f"{row.part} {row.stage}", row.precision, *_cells(row.call_ms, 2), *about))
        lines += [(f"  {name}", "", *_cells(times, 3)) for name, times in row.gpu_ms.items()]
    show_filled(("Stage", "Precision", *_STATISTICS, "GMACs", "Of peak", "Error of limit"), lines)
    if peaks := ", ".join(f"{peak:,.0f} in {precision}" for precision, peak in report.peak_gmacs_per_s.items()):
        show(f"The measured convolution peak, in GMACs a second: {peaks}.")


def _link_lines(row: LinkRow, subject: LinkRow) -> Iterator[tuple[str, ...]]:
    for side in _SIDES:
        times, ours, networks = getattr(row, f"{side}_ms"), getattr(subject, f"{side}_ms"), row.networks_ms.get(side)
        outside = f"{1 - networks.p50 / times.p50:.0%}" if networks else "-"
        is_first = side == _SIDES[0]
        end = side + "*" * (is_first and not row.is_per_frame)
        quality = _quality_cells(row.quality) if is_first else ()
        yield row.coder * is_first, end, *_cells(times), f"{times.p50 / ours.p50:.2f}x", outside, *quality


def _show_udp(rows: Sequence[UdpRow]) -> None:
    _heading("Over UDP, in two processes")
    lines = []
    for row in rows:
        name = f"{row.coder} at {row.fps:g}" if row.fps else f"{row.coder} flat out"
        drops = f"{row.skipped} + {row.lost} of {row.captured}"
        about = "", "", figure(row.pairs_per_s, 1), drops, *_quality_cells(row.quality)
        lines.append((name, "capture to output", *_cells(row.latency_ms), *about))
        for side in _SIDES:
            costs = figure(row.cpu_ms.get(side), 1), figure(row.peak_memory_mb[side], 0)
            lines.append(("", side, *_cells(getattr(row, f"{side}_ms")), *costs))
    show_filled(("Run", "Time", *_STATISTICS, "CPU", "Peak MB", "Pairs/s", "Skipped + lost", *_QUALITY), lines)
    if paced := [row for row in rows if row.fps]:
        _heading("Where the time from capture to output goes, on average")
        steps = dict.fromkeys(name for row in paced for name in row.steps_ms)
        lines = [(name, *(figure(row.steps_ms.get(name)) for row in paced)) for name in steps]
        lines.append(("in all", *(figure(row.latency_ms.mean) for row in paced)))
        show_table(("Step", *(row.coder for row in paced)), lines)
    if sensors := rows[0].sensors:
        _heading("Sensors, during semlink's paced run")
        lines = [(name, *map(figure, (each.min, each.mean, each.max))) for name, each in sensors.items()]
        show_filled(("Sensor", "min", "mean", "max"), lines)


def _show_scaling(rows: Sequence[UdpRow]) -> None:
    _heading("Sizes, with one pair at a time")
    lines = []
    for row in rows:
        megapixels = 2e-6 * row.size[0] * row.size[1]
        ends = []
        for side in _SIDES:
            median_ms = getattr(row, f"{side}_ms").p50
            ends += [figure(median_ms, 1), figure(median_ms / megapixels, 1), figure(row.peak_memory_mb[side], 0)]
        lines.append((f"{row.size[0]}x{row.size[1]}", *ends, *_quality_cells(row.quality)))
    each_end = "a megapixel", "Peak MB"
    show_filled(("View", "Transmitter p50", *each_end, "Receiver p50", *each_end, *_QUALITY), lines)
