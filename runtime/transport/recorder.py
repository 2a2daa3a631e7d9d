"""Recording a stream as a receiver gathers it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...common.errors import SemlinkError
from ..outputs.sinks import check_writable
from ..wire.assembly import Assembler, CodedFrame
from ..wire.packets import End, FrameHeader, frame_packets
from .recording import RecordingWriter


@contextmanager
def recorded_to(path: Path, assembler: Assembler) -> Iterator[None]:
    """Write each frame as it leaves the assembler, in order and repaired, so that a replay decodes the same packets."""
    with frame_recorder(path) as write:
        assembler.on_release = write
        try:
            yield
        finally:
            assembler.on_release = None


@contextmanager
def frame_recorder(path: Path) -> Iterator[Callable[[CodedFrame], None]]:
    if path.suffix.lower() != ".sem":
        raise SemlinkError(f"A recording's name ends in .sem; got {path}.")
    check_writable(path)
    latest: FrameHeader | None = None

    def write(frame: CodedFrame) -> None:
        nonlocal latest
        if packets := frame.packets():
            writer.send(packets)
            latest = frame.header

    with RecordingWriter(path, irreplaceable=True) as writer:
        yield write
        if latest:
            writer.send(frame_packets(replace(latest, number=min(latest.number + 1, 2**32 - 1)), [End()]))
