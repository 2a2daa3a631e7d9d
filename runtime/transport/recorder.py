"""Recording a stream as a receiver gathers it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...common.errors import SemlinkError
from ...common.output_rule import OutputRule
from ..wire.assembly import Assembler, CodedFrame
from ..wire.packets import End, FrameHeader, frame_packets
from .recording import RecordingWriter


@contextmanager
def recorded_to(path: Path, assembler: Assembler, rule: OutputRule | None = None) -> Iterator[None]:
    """Write each frame as it leaves the assembler, in order and repaired, so that a replay decodes the same packets."""
    with frame_recorder(path, rule) as write:
        assembler.on_release = write
        try:
            yield
        finally:
            assembler.on_release = None


@contextmanager
def frame_recorder(path: Path, rule: OutputRule | None = None) -> Iterator[Callable[[CodedFrame], None]]:
    """With no `rule`, the stream is taken to be live."""
    if path.suffix.lower() != ".sem":
        raise SemlinkError(f"A recording's name ends in .sem; got {path}.")
    latest: FrameHeader | None = None

    def write(frame: CodedFrame) -> None:
        nonlocal latest
        if packets := frame.packets():
            writer.send(packets)
            latest = frame.header

    with RecordingWriter(path, rule=rule or OutputRule(live=True)) as writer:
        yield write
        if latest:
            writer.send(frame_packets(replace(latest, number=min(latest.number + 1, 2**32 - 1)), [End()]))
