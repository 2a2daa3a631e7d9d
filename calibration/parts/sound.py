"""Adding FP16 and INT8 graphs to a bundle's sound, each through the gate."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import onnx
from pydantic import BaseModel

from ...common.errors import SemlinkError
from ...common.files import scratch_folder
from ...engines.backends.cpu.backend import OnnxRunner
from ...engines.bundle.bundle import CHECKPOINT, REFERENCE_TENSORS, Bundle, GraphKind, graph_file
from ...engines.bundle.shared_weights import SharedWeights, shares_weights
from ...engines.runner import Runner
from ...engines.stages import Precision, Stage
from ..calibrate import StageReport, check_request, write_calibration
from ..gate import NOT_FINITE_COST, ExternalData, Gate
from ..graphs.kinds import CALIBRATED_KINDS, SoundGraphMaker
from ..graphs.layers import Range, main_precision
from ..ranges import WatchingRunner
from .sound_trials import GENERATING_STAGES, Pictures, SoundTrials, can_afford_trials, trial_clips

SOUND_INT8_LIMIT_DB = 1.0
SOUND_FP16_LIMIT_DB = 0.2
"""What one stage may change the log-mel by, as a mean absolute difference from FP32 at the same seed."""
_INT8_STAGES = ("unet", "vocoder")
"""They run many times a window, and take nearly all of its time."""
_FP32_STAGES = {
    "text_encoder": "it runs once a prompt, and T5 overflows in FP16",
    "alignment_gradient": "small gradients vanish in FP16",
}
_MAX_GROUPS, _MAX_FULL_SIZE_GROUPS = 8, 4


class SoundStageReport(StageReport):
    cost_is: Literal["dB", "share"]
    """dB of log-mel in real generation, or the error of one pass over the reference, as a share of its output."""
    left_out: dict[GraphKind, str]
    """The kinds in whose place a wider graph runs, each with the reason."""


class SoundCalibrationReport(BaseModel):
    frames: int
    method: str
    cost_db: dict[GraphKind, float]
    """With all stages calibrated together. Empty at full size, where no sound is generated."""
    precisions: dict[GraphKind, dict[str, Precision]]
    stages: dict[str, SoundStageReport]


def calibrate_sound(
    bundle: Bundle,
    pictures: Pictures,
    progress: Callable[[str], None] = lambda work: None,
    *,
    method: str = "minmax",
    sensitivity: bool = False,
) -> SoundCalibrationReport:
    """Write the graphs and the report into the sound bundle. The full-size presets read no pictures."""
    check_request(bundle, method)
    trials, frames = None, 0
    if can_afford_trials(bundle.sound):
        progress("generating sound in FP32")
        clips = trial_clips(bundle.sound, pictures)
        trials, frames = SoundTrials(bundle, clips), clips.shape[0] * clips.shape[1]
    with scratch_folder(bundle.folder) as scratch:
        draft = _Draft(bundle, trials, scratch, method, progress)
        stages = {name: draft.add(stage, sensitivity=sensitivity) for name, stage in bundle.stages().items()}
        report = SoundCalibrationReport(
            frames=frames, method=method, cost_db=draft.costs_db(), precisions=draft.precisions, stages=stages
        )
        stale = [name for name in bundle.manifest.files if name.partition("/")[0] in CALIBRATED_KINDS]
        bundle.manifest.files = {name: hashed for name, hashed in bundle.manifest.files.items() if name not in stale}
        bundle.manifest.precisions = draft.precisions
        write_calibration(bundle, draft.stored_files(), report)
    bundle.delete(set(stale) - draft.files.keys())
    return report


class _Draft:
    """The graphs that have passed so far. Stages are gated one at a time, since a full-size one takes gigabytes."""

    def __init__(
        self, bundle: Bundle, trials: SoundTrials | None, scratch: Path, method: str, progress: Callable[[str], None]
    ) -> None:
        self._bundle, self._trials, self._scratch = bundle, trials, scratch
        self._method, self._progress = method, progress
        self._reference = bundle.arrays(REFERENCE_TENSORS)
        self.files: dict[str, bytes | Path] = {}
        self.precisions: dict[GraphKind, dict[str, Precision]] = {kind: {} for kind in CALIBRATED_KINDS}

    def add(self, stage: Stage, *, sensitivity: bool) -> SoundStageReport:
        gate, left_out = self._gate(stage), {}
        for kind in CALIBRATED_KINDS:
            if reason := self._reason_not_to_try(stage, kind) or self._try(gate, kind):
                left_out[kind] = reason
                wider = self.precisions["fp16"][stage.name] if kind == "int8-tensorrt" else "fp32"
                self.precisions[kind][stage.name] = wider
        if sensitivity and "int8-tensorrt" in gate.reports:
            gate.add_sensitivity(self._progress)
        cost_is: Literal["dB", "share"] = "dB" if gate.trial else "share"
        return SoundStageReport(graphs=gate.reports, ranges=dict(gate.maker.ranges), cost_is=cost_is, left_out=left_out)

    def costs_db(self) -> dict[GraphKind, float]:
        costs_db: dict[GraphKind, float] = {}
        if not self._trials:
            return costs_db
        for kind in CALIBRATED_KINDS:
            self._progress(f"generating sound in {kind}")
            runners = {name: runner for name in GENERATING_STAGES if (runner := self._runner(name, kind))}
            costs_db[kind] = round(self._trials.cost_db(runners), 4)
            if costs_db[kind] >= NOT_FINITE_COST:
                raise SemlinkError(
                    f"Sampling overflows in {kind}, though no stage does alone. Use these weights in FP32."
                )
        return costs_db

    def stored_files(self) -> dict[str, bytes | Path]:
        if not shares_weights(self._bundle.sound):
            return self.files
        return SharedWeights(self._bundle.read(CHECKPOINT)).stripped_files(self.files)

    def _runner(self, name: str, kind: GraphKind) -> Runner | None:
        """None where the FP32 graph serves."""
        stage = self._bundle.stages()[name]
        for stored in (kind, "fp16") if kind == "int8-tensorrt" else (kind,):
            if isinstance(graph := self.files.get(graph_file(name, stored)), bytes):
                return OnnxRunner(stage, self.precisions[stored][name], graph, stored, self._scratch / stored)
        return None

    def _gate(self, stage: Stage) -> Gate:
        graph, source = self._bundle.graph(stage.name, "fp32"), self._bundle.data_folder(stage.name, "fp32")
        ranges: dict[str, Range] = {}
        if self._trials and not self._reason_not_to_try(stage, "int8-tensorrt"):
            self._progress(f"measuring the ranges of {stage.name}")
            watcher = WatchingRunner(stage, graph, self._method, layer_inputs_only=True)
            self._trials.cost(watcher)
            ranges = watcher.widest_ranges()
        return Gate(
            stage,
            SoundGraphMaker(onnx.load_from_string(graph), ranges),
            self._trials.cost if self._trials and stage.name in GENERATING_STAGES else None,
            self._reference,
            _MAX_GROUPS if self._trials else _MAX_FULL_SIZE_GROUPS,
            ranks_on_reference=True,
            data=ExternalData(source, self._scratch) if source else None,
        )

    def _reason_not_to_try(self, stage: Stage, kind: GraphKind) -> str | None:
        if stage.name in _FP32_STAGES or kind == "fp16":
            return _FP32_STAGES.get(stage.name)
        if stage.name not in GENERATING_STAGES:
            return "only evaluation runs it"
        if stage.name not in _INT8_STAGES:
            return "it takes little of a window's time"
        if not self._trials or self._bundle.data_folder(stage.name, "fp32"):
            return "INT8 must be tried in real generation, which takes too long at this size"
        return None

    def _try(self, gate: Gate, kind: GraphKind) -> str | None:
        """Keep the graph that passes, or else return why it is not worth keeping."""
        name = gate.stage.name
        self._progress(f"gating {name} in {kind}")
        report = gate.run(kind, SOUND_FP16_LIMIT_DB if kind == "fp16" else SOUND_INT8_LIMIT_DB)
        precision = main_precision(gate.maker.graph(kind, report.wider_layers))
        if len(report.wider_layers) == report.layers or (kind != "fp16" and precision != "int8"):
            return "most of its weights cost too much"
        self.files |= gate.files(kind)
        self.precisions[kind][name] = precision
        return None
