"""What is timed, semlink on some backend or a video codec, and each one's two ends flat out in memory.

A coder is plain data, so that another process can open it.
"""

import os
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

import av
from platformdirs import user_cache_path

from ...common.errors import SemlinkError
from ...common.files import staged
from ...engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ...engines.backends.cpu.backend import SessionRunner
from ...engines.backends.cpu.library import import_onnxruntime
from ...engines.bundle.bundle import MANIFEST, Bundle
from ...engines.parts.link import PAPER_SHRINK
from ...engines.runner import Runner
from ...engines.stages import Stage
from ...runtime.receiver import Receiver
from ...runtime.transmitter import Transmitter
from ...runtime.values.frames import Image, StereoPair
from ..clips import Clip, stacked
from ..peers import VIDEO_PEERS, VideoCodec, VideoDecoder, VideoEncoder
from ..rate import Rate, reachable
from .plan import LONGEST_TURN_S, Plan, quality_of
from .report import LinkRow, Times

SUBJECT, PLAIN, COMPILED = "semlink", "onnxruntime-plain", "torch-compile"
_NETWORK_PEERS = {"torch": "torch", COMPILED: COMPILED, "onnxruntime-fp32": PLAIN}
_GPU_PEERS = {"torch-cuda": "auto", "torch-cuda-fp32": "fp32"}
"""Each with its precision."""
_PAPER_PEERS = {f"paper-{ratio}": ratio for ratio in PAPER_SHRINK}
USUAL_PEERS = (*_NETWORK_PEERS, *_GPU_PEERS, *(name for name in VIDEO_PEERS if " " not in name))
PEER_NAMES = (*USUAL_PEERS, *_PAPER_PEERS)
_PROBE_SHAPE = (256, 256, 3)
_SIDES = ("transmitter", "receiver")


class _PlainOnnxRuntime(Backend):
    """The FP32 graphs in sessions with default options."""

    name = PLAIN

    def load(self, stage: Stage) -> Runner:
        graph = self.bundle.graph(stage.name, "fp32")
        session = import_onnxruntime().InferenceSession(graph, providers=["CPUExecutionProvider"])
        return SessionRunner(stage, "fp32", session)


def _compiled_torch(bundle: Bundle, precision: str) -> Backend:
    """PyTorch at its fastest: each stage compiled for one frame size, with its weights frozen and packed."""
    from ...export.exporter import TorchRunner
    from ...export.torch_backend import TorchBackend

    class CompiledBackend(TorchBackend):
        name = COMPILED

        def runner(self, stage: Stage) -> Runner:
            """Unchecked, since the reference tensors' size would need a compilation of its own."""
            if isinstance(runner := self.load(stage), TorchRunner):
                runner.module.compile(dynamic=False, options={"freezing": True})
            return runner

    return CompiledBackend(bundle, precision)


@dataclass(frozen=True)
class LinkCoder:
    name: str = SUBJECT
    backend: str = DEFAULT_BACKEND
    bundle: Path | None = None
    precision: str = "auto"
    rate: Rate = field(default_factory=Rate)
    detector: str | None = None
    mono: bool = False

    def open(self) -> Backend:
        if own := {PLAIN: _PlainOnnxRuntime, COMPILED: _compiled_torch}.get(self.backend):
            return own(Bundle.open(self.bundle), self.precision)
        return open_backend(self.backend, self.bundle, self.precision)

    def transmitter(self, fps: float) -> Transmitter:
        return self.rate.transmitter(self.open(), fps, detector=self.detector, mono=self.mono)

    @property
    def untrained(self) -> bool:
        return Bundle.open(self.bundle).manifest.untrained


@dataclass(frozen=True)
class VideoCoder:
    name: str
    coarseness: float = 25.0
    mono: bool = False
    untrained = False

    @property
    def codec(self) -> VideoCodec:
        return VIDEO_PEERS[self.name]


Coder = LinkCoder | VideoCoder


def chosen_peers(subject: LinkCoder, asked: Sequence[str]) -> tuple[list[Coder], dict[str, str]]:
    """Return the peers, and why any others are absent. One that was asked for by name must be there."""
    groups = {"usual": USUAL_PEERS, "all": PEER_NAMES, "none": ()}
    for name in asked:
        if name.lower() not in (*groups, *PEER_NAMES) and not Path(name).is_dir():
            choices = ", ".join((*PEER_NAMES, *groups))
            raise SemlinkError(f"There is no peer {name!r}. Choose from {choices}, or give a bundle's folder.")
    asked = [name.lower() if name.lower() in (*groups, *PEER_NAMES) else name for name in asked]
    # SVT-AV1 prints its settings unless told otherwise.
    os.environ.setdefault("SVT_LOG", "0")
    peers, absent = [], {}
    for name in dict.fromkeys(member for each in asked for member in groups.get(each, (each,))):
        if not (reason := _why_absent(name)):
            peers.append(_peer(name, subject))
        elif name in asked:
            raise SemlinkError(f"The peer {name} cannot run here: {reason}.")
        else:
            absent[name] = reason
    return peers, absent


def _why_absent(name: str) -> str | None:
    if name in VIDEO_PEERS:
        try:
            VideoEncoder(VIDEO_PEERS[name], _PROBE_SHAPE, 10, 5).encode(None)
        except (av.FFmpegError, ValueError):
            return f"FFmpeg cannot open {VIDEO_PEERS[name].encoder} on this machine"
    if name in ("torch", COMPILED, *_PAPER_PEERS) and not find_spec("torch"):
        return "it needs PyTorch, from pip install '.[export]'"
    if name in _GPU_PEERS:
        try:
            open_backend("torch-cuda")
        except SemlinkError:
            return "it needs a GPU, and a CUDA build of PyTorch"
    if name == COMPILED and not shutil.which(os.environ.get("CXX", "g++")):
        return "it needs g++, or another C++ compiler in CXX"
    return None


def _peer(name: str, subject: LinkCoder) -> Coder:
    if name in VIDEO_PEERS:
        return VideoCoder(name, mono=subject.mono)
    if name in _GPU_PEERS:
        return replace(subject, name=name, backend="torch-cuda", precision=_GPU_PEERS[name])
    if name in _NETWORK_PEERS:
        return replace(subject, name=name, backend=_NETWORK_PEERS[name], precision="fp32")
    bundle = _untrained_paper(_PAPER_PEERS[name]) if name in _PAPER_PEERS else Path(name)
    (rate,) = reachable(Bundle.open(bundle), [subject.rate])
    label = name if name in _PAPER_PEERS else f"bundle {name}"
    return replace(subject, name=label, bundle=bundle, precision="auto", rate=rate)


def _untrained_paper(ratio: int) -> Path:
    """It is exported once, and kept in the user's cache."""
    folder = user_cache_path("semlink") / f"paper-{ratio}-untrained"
    if not (folder / MANIFEST).is_file():
        from ...export.bundling import export_parts

        with staged(folder) as scratch:
            export_parts(scratch, (), "paper", part="link", ratio=ratio, untrained=True)
    return folder


class _Player:
    def __init__(self, coder: Coder, clip: Clip, stack: ExitStack) -> None:
        self.coder, self.name = coder, coder.name
        self._clip, self._is_per_frame = clip, True
        self._sizes_bytes: list[int] = []
        self._rebuilt: dict[int, Image] = {}
        if isinstance(coder, LinkCoder):
            self._transmitter = stack.enter_context(coder.transmitter(clip.fps))
            self._receiver = stack.enter_context(Receiver(backend=coder.open()))

    def turn(self, warm_up: int = 0) -> dict[str, list[float]]:
        frames = warm_up or len(self._clip.pairs)
        self._sizes_bytes, self._rebuilt, times_s = [], {}, defaultdict[str, list[float]](list)
        end_s, places = time.perf_counter() + LONGEST_TURN_S, (at % len(self._clip.pairs) for at in range(frames))
        pairs = ((at, self._clip.pairs[at]) for at in places if not at or time.perf_counter() < end_s)
        timed = self._video(self.coder, pairs) if isinstance(self.coder, VideoCoder) else self._link(pairs)
        for name, taken_s in timed:
            times_s[name].append(taken_s)
        return times_s

    def row(self, times: dict[str, Times]) -> LinkRow:
        pair_bytes = statistics.fmean(self._sizes_bytes)
        return LinkRow(
            coder=self.coder.name,
            quality=quality_of(self._clip, self._rebuilt, pair_bytes, untrained=self.coder.untrained),
            transmitter_ms=times.pop("transmitter"),
            receiver_ms=times.pop("receiver"),
            is_per_frame=self._is_per_frame,
            networks_ms={side: times.pop(f"{side} networks") for side in _SIDES if f"{side} networks" in times},
            stages_ms=times,
        )

    def _link(self, pairs: Iterator[tuple[int, StereoPair]]) -> Iterator[tuple[str, float]]:
        for place, pair in pairs:
            before_s, start_s = self._busy_s(), time.perf_counter()
            packets = self._transmitter.encode(pair.left, pair.right)
            sent_s = time.perf_counter()
            self._sizes_bytes.append(sum(map(len, packets)))
            for frame in [frame for packet in packets for frame in self._receiver.push(packet)]:
                yield from (("receiver", time.perf_counter() - sent_s), ("transmitter", sent_s - start_s))
                yield from ((name, busy_s - before_s.get(name, 0)) for name, busy_s in self._busy_s().items())
                self._rebuilt[place] = stacked(frame)

    def _busy_s(self) -> dict[str, float]:
        runners = self._transmitter.networks.runners, self._receiver.networks.runners
        busy_s = {name: runner.busy_s for own in runners for name, runner in own.items()}
        return busy_s | {f"{side} networks": own.busy_s for side, own in zip(_SIDES, runners, strict=True)}

    def _video(self, coder: VideoCoder, pairs: Iterator[tuple[int, StereoPair]]) -> Iterator[tuple[str, float]]:
        """Each play is a stream of its own, as in the search for its setting. Opening the codec is not timed."""
        encoder = VideoEncoder(coder.codec, stacked(self._clip.pairs[0]).shape, self._clip.fps, coder.coarseness)
        coded, times_s = list[bytes](), []
        for image in (stacked(pair) for _, pair in pairs):
            start_s = time.perf_counter()
            coded += encoder.encode(image)
            times_s.append(time.perf_counter() - start_s)
            self._is_per_frame &= len(coded) == len(times_s)
        start_s = time.perf_counter()
        coded += encoder.encode(None)
        mean_s = (sum(times_s) + time.perf_counter() - start_s) / max(len(coded), 1)
        yield from (("transmitter", each) for each in (times_s if self._is_per_frame else [mean_s]))
        decoder, self._sizes_bytes = VideoDecoder(coder.codec.decoder, threads=0), list(map(len, coded))
        for number, data in enumerate(coded):
            start_s = time.perf_counter()
            self._rebuilt |= decoder.decode(number, data)
            yield "receiver", time.perf_counter() - start_s
        self._rebuilt |= decoder.decode(len(coded), None)


def measure_link(coders: Sequence[Coder], clip: Clip, plan: Plan) -> list[LinkRow]:
    with ExitStack() as stack:
        players = [_Player(coder, clip, stack) for coder in coders]
        return list(map(_Player.row, players, plan.in_turns(players)))
