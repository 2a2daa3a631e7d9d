"""What a repository and its clients must agree on. A name holds its graph's hash, so a stale model is never found."""

import hashlib
from collections.abc import Iterable

from ...bundle.bundle import Bundle
from ...chains import Chain
from ...parts.part import GraphKind
from ...stages import Stage

DATA_TYPES = {"float32": "FP32", "uint8": "UINT8", "int32": "INT32"}


def model_name(bundle: Bundle, stage: Stage, kind: GraphKind) -> str:
    kind = bundle.stored_kind(stage.name, kind)
    return f"{stage.name}-{kind}-{bundle.graph_hash(stage.name, kind)[:8]}"


def ensemble_name(chain: Chain, models: Iterable[str]) -> str:
    return f"{chain.side}-{hashlib.sha256(' '.join([*models, *chain.output_names]).encode()).hexdigest()[:8]}"
