"""Training one network into a checkpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..common.errors import SemlinkError
from ..common.output_rule import OutputRule
from ..engines.bundle.bundle import CHECKPOINT, SHIPPED_BUNDLE
from ..engines.parts.detector import GENERAL_CLASSES
from ..engines.parts.link import checked_ratio
from ..models.checkpoint import PAPER, Checkpoint, read_checkpoints
from .detector.phases import detector_phase, started_detector
from .detector.sets import general_sets
from .job import Job, Request
from .link.codec import codec_job, tables_job
from .link.concealer import concealer_job
from .link.flow import flow_job
from .link.paper import paper_job
from .loop import Progress, Run, optimise, training_device
from .objects import describer_job, proposer_job
from .quantised import fine_tuning, round_like_int8
from .radio import paper_radio_job, radio_job
from .restorer import restorer_job
from .sound.judge import judge_job
from .sound.train import sound_job

_FINE_TUNING_STEPS = 2_000


@dataclass(frozen=True)
class _Network:
    steps: int
    """As in the first run of the shipped weights."""
    job: Callable[[Request], Job]
    options: Sequence[str] = ()
    """The optional fields of a request that it reads."""


def _detector_job(request: Request) -> Job:
    sets = general_sets(request.folders, request.teacher)
    detector = started_detector(GENERAL_CLASSES, request.start)
    request.recipe.update(classes=list(GENERAL_CLASSES), teacher=request.teacher and Path(request.teacher).name)
    return Job("detector", detector, [detector_phase(detector, sets, request.steps, request.device)])


_EDGE = {
    "detector": _Network(6_400, _detector_job, ["quantisation_aware", "teacher"]),
    "flow": _Network(4_000, flow_job, ["quantisation_aware"]),
    "codec": _Network(48_000, codec_job, ["quantisation_aware"]),
    "tables": _Network(0, tables_job),
    "concealer": _Network(12_000, concealer_job),
    "restorer": _Network(23_000, restorer_job, ["teacher"]),
    "channel": _Network(2_800, radio_job),  # Its noise far outweighs INT8's, so fine-tuning has nothing to gain.
    "proposer": _Network(2_000, proposer_job),
    "describer": _Network(2_000, describer_job),
    "cvalp": _Network(2_400, sound_job, ["text_model"]),
    "vae": _Network(2_000, sound_job),
    "unet": _Network(6_000, sound_job, ["mixer"]),
    "alignment": _Network(1_000, sound_job),
    "inverter": _Network(4_000, sound_job),
    "vocoder": _Network(2_000, sound_job),
    "judge": _Network(2_500, judge_job),
}
_PAPER = {
    "codec": replace(_EDGE["codec"], job=paper_job, options=["quantisation_aware", "ratio"]),
    "channel": replace(_EDGE["channel"], job=paper_radio_job, options=["ratio"]),
    "cvalp": _EDGE["cvalp"],
    "unet": replace(_EDGE["unet"], options=["mixer", "vae"]),
    "alignment": replace(_EDGE["alignment"], options=["vae"]),
    "vocoder": _EDGE["vocoder"],
}
_NOT_IN_PAPER = {
    "vae": "The paper keeps Stable Diffusion's VAE frozen. Give it to `semlink train unet` with --vae.",
    "inverter": "The paper's vocoder is GLA-Grad. Train it with `semlink train vocoder --preset paper`.",
}


def train(
    network: str,
    folders: Sequence[Path],
    out: Path,
    *,
    steps: int | None = None,
    init: Sequence[Path] | None = None,
    seed: int = 0,
    device: str = "auto",
    preset: str = "edge",
    overwrite: bool = False,
    progress: Progress = lambda phase, done, total, loss: None,
    **options: Any,
) -> Path:
    """Train from scratch, or from the networks in `init`, and return where the checkpoint is.

    `options` are those of a `Request`. A run that was stopped carries on from `out`.resume.
    """
    checked_ratio(preset, options.get("ratio"))
    chosen = _chosen(network, preset, [name for name, value in options.items() if value])
    if out.is_dir():
        raise SemlinkError(f"{out} is a folder. Give --out a file, such as {network}.safetensors.")
    if out.suffix.lower() in (".pth", ".pt"):
        raise SemlinkError(f"A checkpoint is a safetensors file. Name it {out.with_suffix('.safetensors').name}.")
    claim, fine_tunes = OutputRule(overwrite=overwrite, inputs=init or ()).claim(out), options.get("quantisation_aware")
    if fine_tunes and not init and preset != PAPER:
        init = [SHIPPED_BUNDLE / ("detector" if network == "detector" else "") / CHECKPOINT]
    steps, start = steps or (_FINE_TUNING_STEPS if fine_tunes else chosen.steps), read_checkpoints(init or (), preset)
    recipe: dict[str, Any] = {"data": [folder.resolve().name for folder in folders], "steps": steps, "seed": seed}
    request = Request(network, folders, steps, seed, preset, start, training_device(device), recipe, **options)
    torch.manual_seed(seed)
    job = chosen.job(request)
    if fine_tunes:
        recipe["quantisation_aware"] = True
        round_like_int8(job.model)
        job.phases[-1] = fine_tuning(job.phases[-1], max(1, steps - sum(phase.steps for phase in job.phases[:-1])))
    run = Run(seed, claim, {"network": job.name, **recipe}, progress)
    optimise(job.model, job.phases, run)
    result = job.result() if job.result else Checkpoint(job.model.state_dict(prefix=f"{job.name}."))
    result.recipes[job.name] = recipe | ({"init": start.recipes} if init else {})
    run.finish(result)
    return claim.place


def _chosen(network: str, preset: str, options: Sequence[str]) -> _Network:
    if network not in _EDGE:
        raise SemlinkError(f"There is no network {network!r} to train. Choose from {', '.join(_EDGE)}.")
    if (chosen := (_PAPER if preset == PAPER else _EDGE).get(network)) is None:
        shared = f"The paper preset has no {network} of its own. It trains {', '.join(_PAPER)}."
        raise SemlinkError(_NOT_IN_PAPER.get(network, shared))
    for option in sorted(set(options) - set(chosen.options)):
        users = [name for name, each in _EDGE.items() if option in each.options]
        users = users or [f"{name} --preset paper" for name, each in _PAPER.items() if option in each.options]
        raise SemlinkError(f"--{option.replace('_', '-')} is for other networks: train {' or '.join(users)}.")
    return chosen
