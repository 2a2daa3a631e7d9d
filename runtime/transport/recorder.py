"""Recording a stream as a receiver gathers it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...common.errors import SemlinkError
from ...common.output_rule import OutputRule
from ..wire.assembly import CodedFrame
from ..wire.header import MAX_SEQUENCE
from ..wire.packets import End, FrameHeader, frame_packets
from .recording import RecordingWriter


@contextmanager
def frame_recorder(path: Path, rule: OutputRule | None = None) -> Iterator[Callable[[CodedFrame], None]]:
    """Write each frame as it leaves the assembler, in order and repaired, so that a replay decodes the same packets.

    With no `rule`, the stream is taken to be live.
    """
    if path.suffix.lower() != ".sem":
        raise SemlinkError(f"A recording's name ends in .sem; got {path}.")
    latest: dict[str, FrameHeader] = {}

    def write(frame: CodedFrame) -> None:
        if packets := frame.packets():
            writer.send(packets)
            latest[frame.header.camera] = frame.header

    with RecordingWriter(path, rule=rule or OutputRule(live=True)) as writer:
        yield write
        for header in latest.values():
            writer.send(frame_packets(replace(header, number=min(header.number + 1, MAX_SEQUENCE), skipped=0), [End()]))
