"""What is timed: semlink on some backend, or a video codec. Each is plain data, so another process can open it."""

import os
import shutil
from collections.abc import Sequence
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
from ...runtime.transmitter import Transmitter
from ..peers import VIDEO_PEERS, VideoCodec, VideoEncoder
from ..rate import Rate, reachable

SUBJECT, PLAIN, COMPILED = "semlink", "onnxruntime-plain", "torch-compile"
_NETWORK_PEERS = {"torch": "torch", COMPILED: COMPILED, "onnxruntime-fp32": PLAIN}
_GPU_PEERS = {"torch-cuda": "auto", "torch-cuda-fp32": "fp32"}
"""Each with its precision."""
_PAPER_PEERS = {f"paper-{ratio}": ratio for ratio in PAPER_SHRINK}
USUAL_PEERS = (*_NETWORK_PEERS, *_GPU_PEERS, *(name for name in VIDEO_PEERS if " " not in name))
PEER_NAMES = (*USUAL_PEERS, *_PAPER_PEERS)
_PROBE_SHAPE = (256, 256, 3)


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
