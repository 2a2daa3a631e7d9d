"""How long the real commands take to their first frame, from the moment at which their process is started."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from ...common.errors import SemlinkError
from ...common.progress import progress
from ...engines.bundle.bundle import Bundle
from ...runtime.inputs.images import encode_png
from ...runtime.transport.sockets import calling_socket, listening_socket, read_datagram, socket_link
from ...runtime.wire.assembly import Assembler
from ...runtime.wire.packets import NO_WEIGHTS
from .. import SEMLINK
from ..clips import Clip
from .coders import LinkCoder
from .plan import Plan
from .report import Times
from .udp import LOOPBACK

_LISTENING = "Listening on "
_POLL_S = 0.002


def measure_startup(coder: LinkCoder, clip: Clip, plan: Plan) -> dict[str, Times]:
    """The first start is a warm-up, which leaves the files in the system's cache."""
    options = ["--backend", coder.backend, "--precision", coder.precision, "--frames", "1"]
    options += ["--bundle", str(coder.bundle)] if coder.bundle else []
    times_s: dict[str, list[list[float]]] = {"transmit": [], "receive": []}
    with tempfile.TemporaryDirectory(prefix="semlink-") as folder:
        views = [Path(folder, "left.png"), Path(folder, "right.png")]
        for file, view in zip(views, (clip.pairs[0].left, clip.pairs[0].right), strict=True):
            file.write_bytes(encode_png(view))
        sent = [str(views[0]), "--mono" if coder.mono else str(views[1]), *coder.rate.options()]
        sent += ["--detector", coder.detector] if coder.detector else []
        for number in range(warm_ups := -min(plan.warm_up, 1), plan.rounds):
            progress("Starting the commands")
            sending_s, packets = _first_frame([*sent, *options], coder)
            times_s["transmit"].append([sending_s])
            times_s["receive"].append([_first_picture(packets, Path(folder, f"out{number}"), options)])
    return {command: Times.of(rounds_s[-warm_ups:]) for command, rounds_s in times_s.items()}


def _first_frame(arguments: Sequence[str], coder: LinkCoder) -> tuple[float, list[bytes]]:
    """Until all of the first frame has arrived."""
    bundle, packets = Bundle.open(coder.bundle), []
    assembler = Assembler([bundle.weights_id, NO_WEIGHTS])
    with listening_socket(LOOPBACK) as opened:
        start_s = time.perf_counter()
        with _started("transmit", *arguments, "--to", socket_link(opened)) as process:
            while (arrival := read_datagram(opened, _POLL_S)) or process.poll() is None:
                if arrival:
                    packets.append(arrival[0])
                    if assembler.push(arrival[0]):
                        return time.perf_counter() - start_s, packets
            raise _failed("transmit", process)


def _first_picture(packets: Sequence[bytes], out: Path, options: Sequence[str]) -> float:
    """Until the left view, which is the later, is on disk. The frame is sent as soon as the receiver listens."""
    start_s = time.perf_counter()
    with _started("receive", LOOPBACK, "--out", str(out), "--idle-timeout", "10", *options) as process:
        assert process.stderr
        while not (line := process.stderr.readline()).startswith(_LISTENING):
            if not line or line.startswith("Error"):
                raise _failed("receive", process, line)
        opened, address = calling_socket(line.removeprefix(_LISTENING).strip())
        with opened:
            for packet in packets:
                opened.sendto(packet, address)
        while (is_running := process.poll() is None) and not (out / "image_2" / "000000.png").exists():
            time.sleep(_POLL_S)
        if not is_running and process.returncode:
            raise _failed("receive", process)
        return time.perf_counter() - start_s


@contextmanager
def _started(*arguments: str) -> Iterator[Popen[str]]:
    with Popen([*SEMLINK, *arguments], stdout=DEVNULL, stderr=PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def _failed(command: str, process: Popen[str], said: str = "") -> SemlinkError:
    lines = (said + process.communicate()[1]).splitlines() or ["it gave no reason"]
    return SemlinkError(f"`semlink {command}` ended before its first frame: {lines[-1].removeprefix('Error: ')}")
