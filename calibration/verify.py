"""Checking a backend against FP32: each stage on the bundle's reference tensors, and the whole link on real frames."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ..engines.backend import Backend
from ..engines.bundle.radio_bundle import RadioBundle
from ..engines.checks import deviations
from ..engines.runner import Runner
from ..runtime.values.frames import StereoPair
from .calibrate import DETECTOR_LIMIT
from .gate import NOT_FINITE_COST
from .parts.objects import OBJECT_LIMITS, ObjectTrials
from .parts.radio import RadioTrials
from .parts.sound import SOUND_FP16_LIMIT_DB, SOUND_INT8_LIMIT_DB
from .parts.sound_trials import GENERATING_STAGES, Pictures, SoundTrials, can_afford_trials, trial_clips
from .trials import Trials, affordable

_LINK_LIMITS_DB = {"int8": 0.3, "fp16": 0.1, "fp32": 0.02}
_SOUND_LIMITS_DB = {"int8": 3 * SOUND_INT8_LIMIT_DB, "fp16": 3 * SOUND_FP16_LIMIT_DB, "fp32": SOUND_FP16_LIMIT_DB}
"""The gate's limits are for one stage, on other frames."""


@dataclass(frozen=True)
class Check:
    name: str
    precision: str
    error: float | None
    """None for an output of the wrong shape, or one that is not finite."""
    limit: float
    passed: bool


def verify(
    backend: Backend, pairs: Sequence[StereoPair] = (), progress: Callable[[str], None] = lambda work: None
) -> list[Check]:
    bundle = backend.bundle
    checks, runners = _stage_checks(backend, bundle.stages("transmitter", "receiver") if pairs else (), progress)
    if pairs and all(check.error is not None for check in checks):
        progress("the whole link")
        trials, detector = Trials(bundle, pairs, pairs), runners.pop("detector")
        limit_db = max(_LINK_LIMITS_DB[runner.precision] for runner in runners.values())
        # Twice the gate's limit, which was met on the calibration frames and not on these.
        for name, precision, cost, limit in (
            ("link: dB lost", backend.precision, trials.cost_db(runners), limit_db),
            (
                "link: share of key area changed",
                detector.precision,
                trials.changed_key_area(detector),
                2 * DETECTOR_LIMIT,
            ),
        ):
            checks.append(Check(name, precision, cost, limit, cost <= limit))
    return checks


def verify_radio(
    backend: Backend, pairs: Sequence[StereoPair] = (), progress: Callable[[str], None] = lambda work: None
) -> list[Check]:
    bundle = backend.bundle
    assert isinstance(bundle, RadioBundle)
    checks, runners = _stage_checks(backend, bundle.stages("transmitter", "receiver") if pairs else (), progress)
    if pairs and all(check.error is not None for check in checks):
        progress("the channel codec over noise")
        cost_db = RadioTrials(bundle, affordable(bundle, pairs)).cost_db(runners)
        limit_db = max(_LINK_LIMITS_DB[runner.precision] for runner in runners.values())
        checks.append(Check("radio: dB lost", backend.precision, cost_db, limit_db, cost_db <= limit_db))
    return checks


def verify_objects(
    backend: Backend, pairs: Sequence[StereoPair] = (), progress: Callable[[str], None] = lambda work: None
) -> list[Check]:
    checks, runners = _stage_checks(backend, backend.bundle.stages() if pairs else (), progress)
    if pairs and all(check.error is not None for check in checks):
        progress("the objects that are found")
        change = ObjectTrials(backend.bundle, pairs).change(runners)
        limit = 2 * max(OBJECT_LIMITS.get(runner.precision, OBJECT_LIMITS["fp16"]) for runner in runners.values())
        checks.append(Check("objects: share changed", backend.precision, change, limit, change <= limit))
    return checks


def verify_sound(
    backend: Backend, pictures: Pictures | None = None, progress: Callable[[str], None] = lambda work: None
) -> list[Check]:
    """With pictures, and a preset that can afford it, generated sound is compared with FP32's too."""
    bundle = backend.bundle
    if pictures is None or not can_afford_trials(bundle.sound):
        return _stage_checks(backend, (), progress)[0]
    bundle.stages("transmitter", "receiver")
    clips = trial_clips(bundle.sound, pictures)
    checks, runners = _stage_checks(backend, GENERATING_STAGES, progress)
    if all(check.error is not None for check in checks):
        progress("generated sound")
        cost_db = SoundTrials(bundle, clips).cost_db(runners)
        limit_db = max(_SOUND_LIMITS_DB[runner.precision] for runner in runners.values())
        error = cost_db if cost_db < NOT_FINITE_COST else None
        checks.append(Check("sound: dB of log-mel changed", backend.precision, error, limit_db, cost_db <= limit_db))
    return checks


def _stage_checks(
    backend: Backend, kept: Collection[str], progress: Callable[[str], None]
) -> tuple[list[Check], dict[str, Runner]]:
    """Return the checks, and the runners of the `kept` stages. The others make room as they finish."""
    checks, runners = [], {}
    for name, stage in backend.bundle.stages().items():
        progress(name)
        runner = runners[name] = backend.load(stage)
        for found in deviations(runner, backend.reference, exact=backend.kind(stage) == "fp32"):
            checks.append(Check(f"{name}: {found.output}", runner.precision, found.error, found.limit, found.passed))
        if name not in kept:
            runners.pop(name).close()
    return checks, runners
