"""What `transmit` and `receive` print while they run, and at their end."""

import time
from collections.abc import Mapping
from typing import Any

from ..common.plurals import counted
from .console import figure, peak_memory_mb, say, show, show_json, wants_json

_WARNINGS = {
    "dropped_frames": "the receiver fell behind, and dropped {frames}. Lower the frame rate.",
    "hurried_frames": "the receiver fell behind, and showed {frames} without its finishing networks.",
    "lost_frames": "nothing usable came of {frames}.",
    "withheld_frames": "too little came to show a true picture, so the outputs lack {frames}.",
    "unwritten_frames": "an output could not be written for a while, and lacks {frames}.",
    "skipped_frames": "the budget was too thin for {frames}, which the transmitter skipped.",
    "late_frames": "the transmitter fell behind, and skipped {frames}. Lower the frame rate or --size.",
    "slowed_frames": "the transmitter fell behind, and sent {frames} late. None was left out for that.",
}


class Meter:
    """Counts frames, and their rate from the first to the latest."""

    def __init__(self) -> None:
        self.frames = 0
        self._first_s = self._last_s = 0.0

    def tick(self) -> str:
        self._last_s = time.monotonic()
        self._first_s = self._first_s if self.frames else self._last_s
        self.frames += 1
        return f"frame {self.frames}, {figure(self.pairs_per_s, 1)} pairs/s"

    @property
    def pairs_per_s(self) -> float | None:
        return round((self.frames - 1) / (self._last_s - self._first_s), 2) if self._last_s > self._first_s else None


def summarise(verb: str, report: Mapping[str, Any], meter: Meter) -> None:
    for name, warning in _WARNINGS.items():
        if count := report.get(name):
            say(f"Warning: {warning.format(frames=counted(count, 'frame'))}")
    packets, sound = report.get("packets", {}), report.get("sound", {})
    if lost := packets.get("lost"):
        say(f"Warning: {counted(lost, 'packet was lost, and its', 'packets were lost, and their')} blocks concealed.")
    if sound.get("skipped_s"):
        say(f"Warning: sound fell behind, and {sound['skipped_s']:.1f} s of it are silence. Use fewer --steps.")
    if wants_json.get():
        show_json({**report, "pairs_per_s": meter.pairs_per_s, "peak_memory_mb": peak_memory_mb()})
        return
    size = f"{report['symbols']:,} symbols" if "symbols" in report else f"{report['bytes']:,} bytes"
    size += f" ({report['ratio']:.1f}x)" if report.get("ratio") else ""
    size += f" at an SNR of {report['snr_db']} dB" if "snr_db" in report else ""
    frame_ms, engine_ms = (figure(report[name]["p50"], 1) for name in ("frame_ms", "engine_ms"))
    show(
        f"{verb} {counted(report['frames'], 'frame')}, {size}, on {report['backend']} {report['precision']}: "
        f"{frame_ms} ms a frame, {engine_ms} in the networks."
    )
    if coded_size := report.get("coded_size"):
        show(f"Coding: {report['coding']}, at {coded_size[0]}x{coded_size[1]} a view.")
    for name, own in report.get("cameras", {}).items():
        size = "x".join(map(str, own["coded_size"] or ()))
        show(f"{name}: {counted(own['frames'], 'frame')}, {own['bytes']:,} bytes{f', last at {size}' * bool(size)}.")
        _show_key_areas(own, name)
    _show_key_areas(report)
    if any(packets.values()):
        show(f"Packets: {', '.join(f'{count} {name}' for name, count in packets.items())}.")
    if report.get("clock_offset_ms") is not None:
        latency_ms, doubt_ms = report["latency_ms"]["p50"], report["clock_uncertainty_ms"]
        show(f"From capture to output: {latency_ms:.1f} ms, give or take {doubt_ms:.1f}.")
    if objects := report.get("objects"):
        flat = ", only in 2D" if objects["only_2d"] else ""
        show(f"Objects: {objects['found']} found{flat}, in {figure(objects['frame_ms']['p50'], 1)} ms of each frame.")
    if sound:
        made = "seconds" in sound
        amount = f"{sound['seconds']:.1f} s generated" if made else f"{figure(sound['kbit_per_s'], 1)} kbit/s"
        show(f"Sound: {amount}, last with the text {sound['prompt']!r}.")


def _show_key_areas(report: Mapping[str, Any], camera: str = "") -> None:
    if (detector := report.get("detector")) and detector["runs"]:
        counts = ", ".join(f"{count:,} {label}" for label, count in detector["boxes"].items())
        none = f"none in {counted(detector['runs'], 'run')} of the detector, so no object got more bits"
        show(f"Boxes{f' of {camera}' * bool(camera)}: {counts or none}.")
