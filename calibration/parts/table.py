"""How each part is calibrated and verified."""

from ..trials import Trials
from .detector import DetectorTrials
from .link import LinkTrials
from .objects import ObjectTrials
from .predicted import PredictedTrials
from .radio import RadioTrials
from .sound import SoundTrials

TRIALS: dict[str, type[Trials]] = {
    "link": LinkTrials,
    "detector": DetectorTrials,
    "radio": RadioTrials,
    "sound": SoundTrials,
    "objects": ObjectTrials,
    "predicted": PredictedTrials,
}
