"""The last part of training a codec: entropy tables for what its encoders send."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...calibration.tables import fit_tables
from ...engines.parts.link import EDGE_STAGES
from ...engines.runner import Runner, Tensors
from ...engines.stages import Stage
from ...models.link.codec import Codec
from ...runtime.values.frames import StereoBoxes, StereoPair
from ..data import read_views
from .crops import Crops

_MAX_PAIRS = 96


class _EncoderRunner(Runner):
    def __init__(self, stage: Stage, codec: Codec) -> None:
        super().__init__(stage, "fp32")
        self._module = codec.stages()[stage.name]

    @torch.inference_mode()
    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        outputs = self._module(*map(torch.from_numpy, inputs.values()))
        return [output.contiguous().numpy() for output in ([outputs] if isinstance(outputs, Tensor) else outputs)]


def entropy_tensors(codec: Codec, crops: Crops) -> dict[str, Tensor]:
    """Fit on whole frames, drawn as training draws them. The codec must be on the CPU."""
    count = min(_MAX_PAIRS, 4 * len(crops.pairs))
    chosen: Sequence[int] = np.random.default_rng(0).choice(len(crops.pairs), count, p=crops.chances).tolist()

    def frames() -> Iterator[tuple[StereoPair, StereoBoxes]]:
        for index in chosen:
            yield StereoPair(*read_views(crops.pairs[index])), (crops.objects[index], crops.objects[index])

    runners = {name: _EncoderRunner(EDGE_STAGES[name], codec) for name in ("analysis", "global_encoder", "key_encoder")}
    tables = fit_tables(runners, frames, count)
    return {"entropy.cdfs": torch.from_numpy(tables.cdfs), "entropy.weights": torch.from_numpy(tables.weights)}
