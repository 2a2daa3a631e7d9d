"""Gating a bundle's sound by what other graphs do to generated sound, against FP32 at the same seed."""

import itertools
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...common.files import scratch_folder
from ...engines.backends.cpu.backend import CpuBackend, OnnxRunner
from ...engines.bundle.bundle import REFERENCE_TENSORS, Bundle, graph_file
from ...engines.parts.part import GraphKind
from ...engines.parts.sound import SoundPreset
from ...engines.runner import Runner
from ...engines.stages import Precision, Stage
from ...runtime.sound.generation.generator import WindowGenerator
from ...runtime.sound.generation.vocoders import VOCODERS
from ...runtime.sound.settings import SoundSettings
from ...runtime.sound.spectra import DB_PER_UNIT, Floats
from ...runtime.sound.video import FrameSampler
from ..footage import Pictures, Progress
from ..gate import NOT_FINITE_COST, ExternalData, Gate
from ..graphs.kinds import CALIBRATED_KINDS, SoundGraphMaker
from ..graphs.layers import Range, main_precision
from ..ranges import WatchingRunner
from ..reports import Check, Report, StageReport, decibels_by_kind
from ..trials import GivenRunners, Trials

PROMPTS = ("a dog barks", "a car engine", "rain falls", "a drumstick hits wood", "")
_MEL_STAGES = ("video_encoder", "text_encoder", "mixer", "unet", "alignment_gradient", "mel_decoder")
_VOCODERS = {stage: name for name, vocoder in VOCODERS.items() for stage in vocoder.stages}


class _NotFiniteError(Exception):
    pass


def generating_stages(bundle: Bundle) -> list[str]:
    """The others serve only evaluation."""
    return [name for name in (*_MEL_STAGES, *_VOCODERS) if name in bundle.layout.stages]


def trial_clips(preset: SoundPreset, pictures: Pictures) -> NDArray[np.uint8]:
    """The shortest window of frames for each prompt, from the start of the video. A short one plays to and fro."""
    count = len(PROMPTS) * preset.window_lengths(preset.window_steps[0])["video_frames"]
    sampler, pictures = FrameSampler(preset.video_fps, preset.frame_shape, blends=True), iter(pictures)
    if (first := next(pictures, None)) is None:
        raise SemlinkError("Sound is tried on real frames, and there are none. Give --data a video or a stereo source.")
    sampled = (sampler.push(image, time_s - first[1]) for image, time_s in itertools.chain([first], pictures))
    frames = list(itertools.islice(itertools.chain.from_iterable(sampled), count))
    played = np.stack(list(itertools.islice(itertools.cycle(frames + frames[-2:0:-1]), count)))
    return played.reshape(len(PROMPTS), -1, *played.shape[1:])


class _FiniteRunner(Runner):
    """Stops a sampling loop at the first step that overflows, which clipping could otherwise hide."""

    def __init__(self, inner: Runner) -> None:
        super().__init__(inner.stage, inner.precision)
        self._inner = inner

    def _run(self, inputs: Mapping[str, NDArray[np.generic]]) -> list[NDArray[np.generic]]:
        outputs = list(self._inner(inputs).values())
        if not all(np.isfinite(output).all() for output in outputs):
            raise _NotFiniteError
        return outputs


class SoundChange:
    def __init__(self, bundle: Bundle, clips: NDArray[np.uint8]) -> None:
        self._bundle, self._clips = bundle, clips
        fp32, stages = CpuBackend(bundle, "fp32"), bundle.stages("transmitter", "receiver")
        self._fp32 = {name: fp32.runner(stages[name]) for name in generating_stages(bundle)}
        try:
            self._mels = self._generated(self._fp32)
            self._heard = {stage: self._vocoded(self._fp32, stage) for stage in _VOCODERS if stage in stages}
        except _NotFiniteError:
            raise SemlinkError(f"The sound of {bundle.folder} is not finite even in FP32. Train it again.") from None

    def cost_db(self, candidates: Mapping[str, Runner]) -> float:
        """The mean absolute change of the log-mel, when these stages take the place of the FP32 ones.

        The worse vocoder's share is measured on FP32's mel and added, since another mel would give it other phases too.
        """
        runners, cost_db = {**self._fp32, **candidates}, 0.0
        try:
            if candidates.keys() - _VOCODERS.keys():
                cost_db += _change_db(self._generated(runners), self._mels)
            vocoders = candidates.keys() & _VOCODERS.keys()
            cost_db += max(
                (_change_db(self._vocoded(runners, each), self._heard[each]) for each in vocoders), default=0
            )
        except _NotFiniteError:
            return NOT_FINITE_COST
        return cost_db

    def _generator(self, runners: Mapping[str, Runner], vocoder: str | None = None) -> WindowGenerator:
        finite = {name: _FiniteRunner(runner) for name, runner in runners.items()}
        return WindowGenerator(GivenRunners(self._bundle, finite), SoundSettings(vocoder=vocoder))

    def _generated(self, runners: Mapping[str, Runner]) -> Floats:
        generator, encoder = self._generator(runners), _FiniteRunner(runners["video_encoder"])
        return np.stack(
            [
                generator.mel(encoder({"frames": clip[None]})["video_features"][0], prompt, np.random.default_rng(seed))
                for seed, (clip, prompt) in enumerate(zip(self._clips, PROMPTS, strict=True))
            ]
        )

    def _vocoded(self, runners: Mapping[str, Runner], stage: str) -> Floats:
        generator = self._generator(runners, _VOCODERS[stage])
        waveforms = (generator.waveform(mel, np.random.default_rng(seed)) for seed, mel in enumerate(self._mels))
        return np.stack(list(map(generator.scale.mel, waveforms)))


def _change_db(mels: Floats, reference: Floats) -> float:
    return DB_PER_UNIT * float(np.abs(mels - reference).mean())


SOUND_INT8_LIMIT_DB = 1.0
SOUND_FP16_LIMIT_DB = 0.2
"""What one stage may change the log-mel by, as a mean absolute difference from FP32 at the same seed."""
_WHOLE_LIMITS_DB = {"int8": 3 * SOUND_INT8_LIMIT_DB, "fp16": 3 * SOUND_FP16_LIMIT_DB, "fp32": SOUND_FP16_LIMIT_DB}
"""The gate's limits are for one stage, on other frames."""
_CONVOLVING_STAGES = ("video_encoder", "mel_inverter")
"""Their ranges are fixed at calibration, as those of the link's networks are. The others' change with the noise."""
_INT8_STAGES = ("unet", "vocoder", *_CONVOLVING_STAGES)
"""They take nearly all of a window's time."""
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


class SoundReport(Report):
    cost_db: dict[GraphKind, float]
    """With all stages calibrated together. Empty at full size, where no sound is generated."""
    precisions: dict[GraphKind, dict[str, Precision]]
    stages: dict[str, SoundStageReport]

    def cost_text(self, stage: str, cost: float) -> str:
        return super().cost_text(stage, cost) if self.stages[stage].cost_is == "dB" else f"{cost:.2%} of output"

    def summary(self, title: str) -> list[str]:
        lines = [
            f"The {title}'s log-mel changes by {decibels_by_kind(self.cost_db)}."
            if self.cost_db
            else f"The {title} was tried on one pass through each stage, with no sampling."
        ]
        for name, stage in self.stages.items():
            for reason in dict.fromkeys(stage.left_out.values()):
                kinds = ", ".join(kind for kind, found in stage.left_out.items() if found == reason)
                lines.append(f"{name} stays wider in {kinds}: {reason}.")
        return lines


class SoundTrials(Trials):
    """The full-size presets read no pictures, since one window takes a CPU many minutes."""

    def cost(self, candidates: Mapping[str, Runner]) -> float:
        return self._change.cost_db(candidates)

    @property
    def compared_stages(self) -> Collection[str]:
        if self.footage.pictures is None or not self._can_generate:
            return ()
        self.bundle.stages(*self.bundle.declared_sides)
        return generating_stages(self.bundle)

    def checks(self, runners: Mapping[str, Runner], precision: str) -> list[Check]:
        cost_db, limit_db = self.cost(runners), max(_WHOLE_LIMITS_DB[runner.precision] for runner in runners.values())
        error = cost_db if cost_db < NOT_FINITE_COST else None
        return [Check("sound: dB of log-mel changed", precision, error, limit_db)]

    def calibrate(self, progress: Progress, method: str, *, sensitivity: bool) -> Report:
        bundle, manifest = self.bundle, self.bundle.manifest
        frames = self._clips.shape[0] * self._clips.shape[1] if self._can_generate else 0
        with scratch_folder(bundle.folder) as scratch:
            draft = _Draft(bundle, self if self._can_generate else None, scratch, method, progress)
            stages = {name: draft.add(stage, sensitivity=sensitivity) for name, stage in bundle.stages().items()}
            report = SoundReport(
                frames=frames, method=method, cost_db=draft.costs_db(), precisions=draft.precisions, stages=stages
            )
            stale = [name for name in manifest.files if name.partition("/")[0] in CALIBRATED_KINDS]
            manifest.files = {name: hashed for name, hashed in manifest.files.items() if name not in stale}
            manifest.precisions = draft.precisions
            self.write(draft.files, report)
        bundle.delete(set(stale) - draft.files.keys())
        return report

    @property
    def _can_generate(self) -> bool:
        return self.bundle.manifest.preset == "edge"

    @cached_property
    def _clips(self) -> NDArray[np.uint8]:
        return trial_clips(self.bundle.layout_as(SoundPreset), self.footage.pictures or ())

    @cached_property
    def _change(self) -> SoundChange:
        return SoundChange(self.bundle, self._clips)


class _Draft:
    """The graphs that have passed so far. Stages are gated one at a time, since a full-size one takes gigabytes."""

    def __init__(
        self, bundle: Bundle, trials: SoundTrials | None, scratch: Path, method: str, progress: Progress
    ) -> None:
        self._bundle, self._trials, self._scratch = bundle, trials, scratch
        self._method, self._progress = method, progress
        self._reference, self._generating = bundle.arrays(REFERENCE_TENSORS), generating_stages(bundle)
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
            runners = {name: runner for name in self._generating if (runner := self._runner(name, kind))}
            costs_db[kind] = round(self._trials.cost(runners), 4)
            if costs_db[kind] >= NOT_FINITE_COST:
                raise SemlinkError(
                    f"Sampling overflows in {kind}, though no stage does alone. Use these weights in FP32."
                )
        return costs_db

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
        convolves = stage.name in _CONVOLVING_STAGES
        if self._trials and not self._reason_not_to_try(stage, "int8-tensorrt"):
            self._progress(f"measuring the ranges of {stage.name}")
            watcher = WatchingRunner(stage, graph, self._method, layer_inputs_only=not convolves)
            self._trials.stage_cost(watcher)
            ranges = watcher.widest_ranges()
        return Gate(
            stage,
            SoundGraphMaker(onnx.load_from_string(graph), ranges, has_fixed_ranges=convolves and bool(ranges)),
            self._trials.stage_cost if self._trials and stage.name in self._generating else None,
            self._reference,
            _MAX_GROUPS if self._trials else _MAX_FULL_SIZE_GROUPS,
            ranks_on_reference=True,
            data=ExternalData(source, self._scratch) if source else None,
        )

    def _reason_not_to_try(self, stage: Stage, kind: GraphKind) -> str | None:
        if stage.name in _FP32_STAGES or kind == "fp16":
            return _FP32_STAGES.get(stage.name)
        if stage.name not in self._generating:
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
