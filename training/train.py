"""Training one network into a checkpoint."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..common.errors import SemlinkError
from ..common.output_rule import OutputRule
from ..engines.bundle.bundle import CHECKPOINT, SHIPPED_BUNDLE
from ..engines.parts.detector import GENERAL_CLASSES
from ..engines.parts.link import CONCEALER, LINK, PAPER_SHRINK, checked_ratio
from ..engines.parts.objects import OBJECT_STAGES, OBJECTS
from ..engines.parts.part import Part
from ..models.checkpoint import (
    OBJECTS_PREFIX,
    PAPER,
    RADIO_PREFIXES,
    RESNET_PREFIX,
    Checkpoint,
    CheckpointError,
    read_checkpoints,
)
from ..models.detector import Detector
from ..models.link.codec import Codec
from ..models.link.concealer import Concealer
from ..models.link.spynet import SpyNet
from ..models.loading import load_weights
from ..models.objects import Describer
from ..models.paper.networks import PaperCodec
from ..models.predicted import RESTORER_PREFIX, Restorer
from ..models.radio import PaperRadio, Radio, fingerprint
from ..models.sound.judge import JUDGE
from .detector.phases import detector_phase, proposer_phase, started_detector
from .detector.sets import general_sets
from .link.codec import codec_phases
from .link.concealer import concealer_phases
from .link.crops import Crops
from .link.flow import flow_phases
from .link.paper import paper_phases
from .link.rate import RateModel
from .link.tables import entropy_tensors
from .link.transform import Rotation, transform_phase
from .loop import Phase, Preparing, Progress, Run, optimise, training_device
from .objects.describer import describer_phases
from .objects.scenes import read_scenes
from .predicted.restorer import restorer_phases
from .quantised import fine_tuning, round_like_int8
from .radio import fitted_levels, paper_radio_phases, radio_phases
from .sound.judge import train_judge
from .sound.start import NETWORKS as SOUND_NETWORKS
from .sound.train import SoundOptions, train_sound

DEFAULT_STEPS = {
    "detector": 6_400,
    "flow": 4_000,
    "codec": 48_000,
    "concealer": 12_000,
    "restorer": 23_000,
    "channel": 2_800,
    "proposer": 2_000,
    "describer": 2_000,
}
"""As in the first run of the shipped weights."""
_FINE_TUNING_STEPS = 2_000
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Request:
    folders: Sequence[Path]
    steps: int
    start: Checkpoint
    device: torch.device
    fine_tunes: bool
    borrowed: list[str] = field(default_factory=list)
    """The shipped parts that it leans on, whose terms pass to its result."""

    def shipped(self, part: Part) -> Checkpoint:
        self.borrowed.append(part.name)
        return read_checkpoints([SHIPPED_BUNDLE / part.folder / CHECKPOINT])


@dataclass(frozen=True)
class _Job:
    model: nn.Module
    phases: list[Phase]
    result: Callable[[], dict[str, Tensor]]


def train(
    network: str,
    folders: Sequence[Path],
    out: Path,
    *,
    steps: int | None = None,
    init: Sequence[Path] = (),
    seed: int = 0,
    device: str = "auto",
    preset: str = "edge",
    ratio: int | None = None,
    quantisation_aware: bool = False,
    teacher: str | None = None,
    overwrite: bool = False,
    progress: Progress = lambda phase, done, total, loss: None,
    sound: SoundOptions = SoundOptions(),  # noqa: B008 - it is frozen.
    preparing: Preparing = lambda work, done, total: None,
) -> Path:
    """Train from scratch, or from the networks in `init`, and return where the checkpoint is.

    A run that was stopped carries on from `out`.resume.
    """
    if network not in (known := [*DEFAULT_STEPS, *SOUND_NETWORKS, JUDGE]):
        raise SemlinkError(f"There is no network {network!r} to train. Choose from {', '.join(known)}.")
    if out.is_dir():
        raise SemlinkError(f"{out} is a folder. Give --out a file, such as {network}.safetensors.")
    if out.suffix.lower() in (".pth", ".pt"):
        raise SemlinkError(f"A checkpoint is a safetensors file. Name it {out.with_suffix('.safetensors').name}.")
    if teacher and network != "detector":
        raise SemlinkError("--teacher is for the detector.")
    claim = OutputRule(overwrite=overwrite, inputs=init).claim(out)
    if network not in DEFAULT_STEPS and (quantisation_aware or ratio is not None):
        raise SemlinkError("--quantisation-aware and --ratio are for the networks of the stereo link.")
    if network in SOUND_NETWORKS:
        settings = {"steps": steps, "init": init, "seed": seed, "device": training_device(device), "preset": preset}
        train_sound(network, folders, claim, **settings, options=sound, progress=progress, preparing=preparing)  # type: ignore[arg-type]
        return claim.place
    if sound != SoundOptions() or (network == JUDGE and (init or preset != "edge")):
        raise SemlinkError(
            f"Some of these options are for other networks than the {network}. See `semlink train --help`."
        )
    if network == JUDGE:
        train_judge(folders, claim, steps, seed, training_device(device), progress, preparing)
        return claim.place
    if checked_ratio(preset, ratio) and network not in ("codec", "channel"):
        raise SemlinkError("The paper preset trains as `codec`, and then `channel`. It shares the detector of `edge`.")
    if quantisation_aware and network == "channel":
        raise SemlinkError("--quantisation-aware is not for the channel codec, whose noise far outweighs INT8's.")
    if quantisation_aware and network in (*OBJECT_STAGES, CONCEALER, "restorer"):
        raise SemlinkError("--quantisation-aware is for the codec, the detector and the flow.")
    if quantisation_aware and not init and preset != PAPER:
        init = [SHIPPED_BUNDLE / ("detector" if network == "detector" else "") / CHECKPOINT]
    steps = steps or (_FINE_TUNING_STEPS if quantisation_aware else DEFAULT_STEPS[network])
    recipe: dict[str, object] = {"data": [folder.resolve().name for folder in folders], "steps": steps, "seed": seed}
    torch.manual_seed(seed)
    try:
        request = _Request(folders, steps, read_checkpoints(init, preset), training_device(device), quantisation_aware)
        nominal = checked_ratio(preset, ratio or request.start.recipes.get(PAPER, {}).get("ratio"))
        if network == "channel":
            network = RADIO_PREFIXES[preset]
            job = _paper_radio_job(request, nominal) if nominal else _radio_job(request, seed)
        elif network in OBJECT_STAGES:
            network, job = f"{OBJECTS_PREFIX}.{network}", _objects_job(request, network)
        elif network == "restorer":
            network, job = RESTORER_PREFIX, _restorer_job(request, seed, preparing)
        elif network == "detector":
            job = _detector_job(request, teacher, preparing)
            recipe |= {"classes": list(GENERAL_CLASSES), "teacher": teacher and Path(teacher).name}
        elif nominal:
            network, recipe["ratio"], job = PAPER, nominal, _paper_job(request, nominal)
        else:
            job = _codec_job(request) if network == "codec" else _single_job(request, network)
    except CheckpointError as error:
        raise SemlinkError(str(error)) from error
    phases = job.phases
    if quantisation_aware:
        recipe["quantisation_aware"] = True
        round_like_int8(job.model)
        phases = [*phases[:-1], fine_tuning(phases[-1], max(1, steps - sum(phase.steps for phase in phases[:-1])))]
    run = Run(seed, claim, {"network": network, **recipe}, progress)
    optimise(job.model, phases, run)
    if request.borrowed:
        recipe["non_commercial"] = True
    if init:
        recipe["init"] = request.start.recipes
    # The paper's step 5 changes its codec too, so that goes along, with the recipe that holds its ratio.
    kept = {PAPER: request.start.recipes[PAPER]} if network == RADIO_PREFIXES[PAPER] else {}
    run.finish(Checkpoint(job.result(), {**kept, network: recipe}))
    return claim.place


def _single_job(request: _Request, network: str) -> _Job:
    schedule = request.folders, request.steps, request.device
    if network == CONCEALER:
        concealer = Concealer()
        model, phases = nn.ModuleDict({CONCEALER: concealer}), concealer_phases(concealer, *schedule)
    else:
        spynet = SpyNet()
        model, phases = nn.ModuleDict({"spynet": spynet}), flow_phases(spynet, *schedule)
    if request.start.tensors:
        load_weights(model, request.start.tensors)
    return _Job(model, phases, model.state_dict)


def _detector_job(request: _Request, teacher: str | None, preparing: Preparing) -> _Job:
    sets = general_sets(request.folders, teacher, preparing)
    detector = started_detector(GENERAL_CLASSES, request.start)
    phases = [detector_phase(detector, sets, request.steps, request.device)]
    return _Job(detector, phases, lambda: detector.state_dict(prefix="detector."))


def _restorer_job(request: _Request, seed: int, preparing: Preparing) -> _Job:
    restorer, prefix = Restorer(), f"{RESTORER_PREFIX}."
    if request.start.tensors:
        load_weights(restorer, request.start.tensors, prefix)
    phases = restorer_phases(restorer, request.folders, request.steps, request.device, seed, preparing)
    return _Job(restorer, phases, lambda: restorer.state_dict(prefix=prefix))


def _objects_job(request: _Request, network: str) -> _Job:
    """Both lean on a detector: the proposer in `start`, or its detector for roads, or else the shipped proposer."""
    start, proposer, prefix = request.start, Detector(), f"{OBJECTS_PREFIX}.{network}"
    own, is_general = f"{OBJECTS_PREFIX}.proposer", "classes" in (start.recipes.get("detector") or {})
    detector = start.part(own) or ({} if is_general else start.part("detector"))
    if start.tensors and not (detector or start.part(prefix) or (network == "describer" and start.part(RESNET_PREFIX))):
        raise CheckpointError(f"--init holds nothing that the {network} can start from.")
    load_weights(proposer, detector or request.shipped(OBJECTS).part(own))
    if network == "proposer":
        phases = [proposer_phase(proposer, general_sets(request.folders), request.steps, request.device)]
        return _Job(proposer, phases, lambda: proposer.state_dict(prefix=f"{prefix}."))
    describer = Describer()
    if start.part(prefix):
        load_weights(describer, start.part(prefix))
    elif start.part(RESNET_PREFIX):
        load_weights(describer.trunk, start.tensors, f"{RESNET_PREFIX}.")
        describer.trunk.loosen()
    scenes = [scene for folder in request.folders for scene in read_scenes(folder)]
    pretrained = bool(start.part(prefix) or start.part(RESNET_PREFIX))
    phases = describer_phases(describer, proposer, scenes, request.steps, request.device, pretrained=pretrained)
    return _Job(describer, phases, lambda: describer.state_dict(prefix=f"{prefix}."))


def _codec_job(request: _Request) -> _Job:
    codec, rate, start = Codec(), RateModel(), request.start
    if start.part("transform") or request.fine_tunes:
        load_weights(codec, start.tensors)
    else:
        # As in the paper, SpyNet comes already trained.
        flow = start if start.tensors else request.shipped(LINK)
        load_weights(codec.spynet, flow.tensors, "spynet.")
    rotation = Rotation(codec.transform.basis)
    model = nn.ModuleDict({"codec": codec, "rate": rate, "rotation": rotation})
    model.to(request.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    crops = Crops(request.folders, request.device)
    first_steps = max(1, request.steps // 10)
    phases = codec_phases(codec, rate, crops, request.steps - first_steps, request.device)
    if request.fine_tunes:
        # No checkpoint holds the rate model, so it is fitted again before the encoders answer to it.
        phases = [Phase("rate model", first_steps, [(rate, 3e-2)], phases[-1].loss), phases[-1]]
    else:
        phases.insert(0, transform_phase(codec.transform, rotation, crops, first_steps))
    return _Job(model, phases, lambda: codec.cpu().state_dict() | entropy_tensors(codec, crops))


def _paper_job(request: _Request, ratio: int) -> _Job:
    codec, start = PaperCodec(*PAPER_SHRINK[ratio]), request.start
    if request.fine_tunes or not all(name.startswith("spynet.") for name in start.part(PAPER)):
        load_weights(codec, start.tensors, f"{PAPER}.")
    elif start.tensors:
        load_weights(codec.spynet, start.tensors, f"{PAPER}.spynet.")
    else:
        _log.warning("The paper starts from a trained SpyNet, and this one is random. --init takes BasicSR's file.")
    phases = paper_phases(codec.to(request.device), Crops(request.folders, request.device), request.steps)
    return _Job(codec, phases[-1:] if request.fine_tunes else phases, lambda: codec.state_dict(prefix=f"{PAPER}."))


def _radio_job(request: _Request, seed: int) -> _Job:
    """For the link's codec in `start`, or else the shipped one."""
    codec, radio, start, prefix = Codec(), Radio(), request.start, RADIO_PREFIXES["edge"]
    load_weights(codec, (start if start.part("transform") else request.shipped(LINK)).tensors)
    crops = Crops(request.folders, request.device)
    codec.requires_grad_(False).to(request.device)
    if start.part(prefix):
        load_weights(radio, start.tensors, f"{prefix}.")
    else:
        radio.levels = fitted_levels(codec, crops, np.random.default_rng(seed), request.steps)
        radio.channel_restorer.start_from(codec)
    radio.fingerprint = fingerprint(codec.transform.basis)
    radio.to(request.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return _Job(radio, radio_phases(radio, codec, crops, request.steps), lambda: radio.state_dict(prefix=f"{prefix}."))


def _paper_radio_job(request: _Request, ratio: int) -> _Job:
    codec, radio, start, prefix = PaperCodec(*PAPER_SHRINK[ratio]), PaperRadio(), request.start, RADIO_PREFIXES[PAPER]
    if PAPER not in start.recipes:
        raise SemlinkError(
            "The channel codec learns on a trained codec. Give --init from `train codec --preset paper`."
        )
    load_weights(codec, start.tensors, f"{PAPER}.")
    if start.part(prefix):
        load_weights(radio, start.tensors, f"{prefix}.")
    model = nn.ModuleDict({PAPER: codec, prefix: radio}).to(request.device)
    return _Job(
        model, paper_radio_phases(radio, codec, Crops(request.folders, request.device), request.steps), model.state_dict
    )
