"""`bench` and `bench compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer
from typer.core import TyperGroup

from ..bench.clips import check_frame_count, load_clip
from ..bench.rate import Rate
from ..common.errors import SemlinkError, needs_extra
from ..common.output_rule import OutputRule
from ..runtime.stream.budget import parse_bitrate
from . import options
from .console import say, show, show_json

REGRESSED = 3
"""Apart from 1 and 2, so that a gate can tell a slower build from a wrong command."""
_FILES = ("bench.json", "bench.png", "trace.json")
_LONGEST_RUN_S = 3600.0


class _RunByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args if args and args[0] in self.commands else ["run", *args])


app = Typer(cls=_RunByDefault, help="Time the networks and the link, or compare two runs.")


@app.command()
@options.grouped
def run(
    running: options.Running,
    source: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]", help="As for `transmit`. Default: the demo's clip.")
    ] = None,
    out: Annotated[Path, Option(help="Gets bench.json, bench.png and trace.json.")] = Path("bench-out"),
    only: Annotated[
        list[str] | None, Option(metavar="SECTION", help="stages, link, udp, startup or scaling. Repeatable.")
    ] = None,
    peer: Annotated[
        list[str] | None,
        Option(
            help="torch, torch-compile, torch-cuda, torch-cuda-fp32, "
            "onnxruntime-fp32, x264, x264-ultrafast, x265, x265-zerolatency, svt-av1, "
            "nvenc: together `usual`, the default. Or paper-10, paper-30, paper-50, a bundle's folder, all or none. "
            "Repeatable."
        ),
    ] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="Scale the views to this size.")] = None,
    ratio: options.Ratio = None,
    bitrate: options.Bitrate = None,
    coding: options.Coding = "auto",
    expected_loss: options.ExpectedLoss = None,
    fps: Annotated[float | None, Option(help="The camera's rate. Default: the source's.")] = None,
    frames: Annotated[int, Option(help="The first so many pairs make the clip.")] = 12,
    rounds: Annotated[int, Option(min=1, max=1000, help="How many turns each coder and stage gets.")] = 5,
    warm_up: Annotated[int, Option(min=1, max=1000, help="Frames or calls that are not counted.")] = 12,
    seconds: Annotated[float, Option(help="The length of each run over UDP.")] = 10.0,
    mono: options.Mono = False,
    detector: Annotated[str | None, Option(help="As for `transmit`.")] = None,
    part: options.OnePart = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Time every stage and the whole link, beside their peers. `semlink bench compare A B` compares two runs."""
    with needs_extra("eval", "The benchmark"):
        from ..bench.demo import motorcycle_clip
        from ..bench.latency.coders import SUBJECT, LinkCoder
        from ..bench.latency.plan import Plan, resized
        from ..bench.latency.plots import plot_report
        from ..bench.latency.run import Benchmark
        from ..bench.latency.trace import write_trace
        from .bench_tables import show_report

    if not 0 < seconds <= _LONGEST_RUN_S:
        raise SemlinkError(f"--seconds must be above 0 and at most {_LONGEST_RUN_S:g}; got {seconds:g}.")
    if out.is_file() or out.suffix.lower() in (".json", ".png"):
        raise SemlinkError(f"--out takes a folder, which gets several files; got {out}.")
    rule = OutputRule(overwrite=overwrite, inputs=source or ())
    results = rule.claim(out, lambda place: [place / name for name in _FILES], folder=True)
    check_frame_count(frames)
    rate = Rate(ratio, None if bitrate is None else parse_bitrate(bitrate), coding, expected_loss)
    sections, new_size = only or (), size and options.parse_size(size)
    clip = load_clip(source, frames, mono=mono) if source else motorcycle_clip(frames)
    clip = replace(clip, pairs=[replace(pair, right=pair.left) for pair in clip.pairs]) if mono else clip
    clip = replace(resized(clip, new_size) if new_size else clip, fps=clip.fps if fps is None else fps)
    ours = LinkCoder(SUBJECT, running.backend, running.bundle, running.precision, rate, detector)
    bench = Benchmark(ours, part, clip, sections, peer or ["usual"], Plan(rounds, warm_up, seconds))

    def write() -> None:
        figures, plot, trace_file = (results.place / name for name in _FILES)
        figures.write_text(bench.report.model_dump_json(indent=1) + "\n", encoding="utf-8")
        plot_report(bench.report, plot)
        if bench.traces:
            write_trace(bench.traces, trace_file)

    with results:
        bench.run(write)
    show_json(bench.report.model_dump())
    show_report(bench.report)
    trace = ", and trace.json for ui.perfetto.dev" if bench.traces else ""
    show(f"{results.place} has bench.json and bench.png{trace}.")
    if failures := [f"{name}: {cause}" for name, cause in bench.report.failures.items()]:
        raise SemlinkError(f"{results.place} has all but these measurements. {' '.join(failures)}")


@app.command()
def compare(
    before: Annotated[Path, Argument(metavar="A", help="The earlier run: its folder, or its bench.json.")],
    after: Annotated[Path, Argument(metavar="B", help="The later run.")],
    tolerance: Annotated[
        float, Option(metavar="PERCENT", help="A time or a size may move this far, even where noise is less.")
    ] = 10.0,
) -> None:
    """Flag the figures that moved beyond their noise. The exit status is 3 if any is worse in B, or missing from it."""
    with needs_extra("eval", "Comparing runs"):
        from ..bench.latency import compare as comparing
        from ..bench.latency.report import read_report
        from .bench_tables import show_changes
    reports = read_report(before), read_report(after)
    changes, differences = comparing.compare(*reports, tolerance / 100), comparing.differences(*reports)
    for name, (first, second) in differences.items():
        say(f"Warning: the runs differ in {name}: {first}, then {second}.")
    passed = not any(change.verdict in ("worse", "missing") for change in changes)
    show_json({"passed": passed, "differences": differences, "changes": changes})
    show_changes(changes)
    if not passed:
        raise Exit(REGRESSED)
