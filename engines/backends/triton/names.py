"""What a repository and its clients must agree on. A name holds its graph's hash, so a stale model is never found."""

import hashlib
from collections.abc import Iterable

from ...bundle.bundle import Bundle, GraphKind
from ...parts.link import CONCEALER
from ...stages import Stage

DATA_TYPES = {"float32": "FP32", "uint8": "UINT8", "int32": "INT32"}


def model_name(bundle: Bundle, stage: Stage, kind: GraphKind) -> str:
    kind = bundle.stored_kind(stage.name, kind)
    return f"{stage.name}-{kind}-{bundle.graph_hash(stage.name, kind)[:8]}"


def ensemble_name(models: Iterable[str]) -> str:
    return f"receiver-{hashlib.sha256(' '.join(models).encode()).hexdigest()[:8]}"


def is_link(bundle: Bundle) -> bool:
    return type(bundle) is Bundle


def receiver_chains(bundle: Bundle) -> list[tuple[Stage, ...]]:
    """The runs of stages that rebuild a frame. `edge` skips one where a frame has no key area."""
    if not (is_link(bundle) and "receiver" in bundle.manifest.sides):
        return []
    whole = tuple(stage for stage in bundle.stages("receiver").values() if stage.name != CONCEALER)
    return [whole] if bundle.preset.paper_ratio else [whole, tuple(s for s in whole if s.name != "key_decoder")]
