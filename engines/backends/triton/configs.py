"""config.pbtxt, made as Triton's own protobuf message, so that it can hold nothing which Triton does not know."""

from collections.abc import Sequence
from typing import Any

from tritonclient.grpc.model_config_pb2 import ModelConfig

from ...chains import Chain
from ...stages import Stage, TensorSpec
from .names import DATA_TYPES

_QUEUE_DELAY_US = 1000
_NO_TF32 = {
    "execution_accelerators": {"gpu_execution_accelerator": [{"name": "cuda", "parameters": {"use_tf32": "0"}}]}
}
"""TF32 has FP16's ten bits, with which layers that stay in FP32 fail their checks."""


def stage_config(name: str, stage: Stage, backend: str, max_views: int, device: str) -> Any:
    """With `max_views` of 0, Triton takes each request alone. `device` is CPU, GPU, or AUTO for a GPU if it has one."""
    return ModelConfig(
        name=name,
        backend=backend,
        max_batch_size=max_views,
        input=_tensors(stage.inputs, max_views),
        output=_tensors(stage.outputs, max_views),
        instance_group=[{"kind": f"KIND_{device}", "count": 1}],
        optimization=_NO_TF32 if backend == "onnxruntime" and device != "CPU" else None,
        # Requests are joined whole and in order, so a left view stays beside its right one.
        dynamic_batching={"max_queue_delay_microseconds": _QUEUE_DELAY_US} if max_views else None,
    )


def ensemble_config(name: str, chain: Chain, models: Sequence[str], max_views: int) -> Any:
    """A chain in one request. The tensors between its stages stay on the server."""
    steps = [
        {
            "model_name": model,
            "model_version": -1,
            "input_map": {tensor: tensor for tensor in stage.input_names},
            "output_map": {tensor: tensor for tensor in stage.output_names},
        }
        for model, stage in zip(models, chain.stages, strict=True)
    ]
    return ModelConfig(
        name=name,
        platform="ensemble",
        max_batch_size=max_views,
        input=_tensors(chain.inputs, max_views),
        output=_tensors(chain.outputs, max_views),
        ensemble_scheduling={"step": steps},
    )


def _tensors(specs: Sequence[TensorSpec], max_views: int) -> list[dict[str, object]]:
    return [
        {
            "name": spec.name,
            "data_type": f"TYPE_{DATA_TYPES[spec.dtype]}",
            "dims": [-1 if isinstance(axis, str) else axis for axis in spec.shape[1 if max_views else 0 :]],
        }
        for spec in specs
    ]
