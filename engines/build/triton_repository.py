"""Writing a bundle's stages as a Triton model repository.

Each config is made as Triton's own protobuf message, so that it can hold nothing which Triton does not know.
"""

import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from ...common.errors import SemlinkError, check_choice
from ...common.files import staged
from ...common.progress import progress
from ..backend import Backend
from ..backends.cpu.backend import CpuBackend, TensorRtGraphsOnCpu
from ..backends.tensorrt.library import import_tensorrt
from ..backends.triton.backend import ensemble_name, model_name
from ..backends.triton.client import DATA_TYPES
from ..bundle.bundle import TENSORRT_GRAPHS, Bundle, Files, data_file
from ..bundle.engine_store import EngineStore
from ..chains import Chain
from ..stages import GraphKind, Stage
from ..targets import USUAL_SIZE
from .building import Build, BuiltStage, build, check_batch, chosen_sides
from .sizing import size_stage

FORMATS = {"onnx": "onnxruntime", "plan": "tensorrt", "python": "python"}
"""Each with the backend of Triton that runs it."""
_CONFIG = "config.pbtxt"
_HEADING = "# Written by `semlink build --target triton`.\n"
_QUEUE_DELAY_US = 1000
_log = logging.getLogger(__name__)


def build_repository(
    bundle: Bundle,
    out: Path,
    model_format: str,
    *,
    precision: str,
    size: tuple[int, int] | None,
    batch: int,
    side: str | None,
) -> Build:
    """Add the stages to the repository `out`. Models of other weights or precisions stay, for those who use them."""
    check_choice("format", model_format, FORMATS)
    check_batch(batch)
    sides = chosen_sides(bundle, "triton", side)
    stages = bundle.stages(*sides)
    _check_is_ours(out)
    plans: Mapping[str, BuiltStage] = {}
    if model_format == "plan":
        _check_servers_tensorrt()
        plans = build(bundle, "server", precision=precision, size=size, batch=batch, side=side, standalone=True).stages
        recipes = EngineStore(bundle, "tensorrt").plan()
        kinds = {name: TENSORRT_GRAPHS[recipes[name].precision] for name in stages}
    else:
        backend = _graphs_for(bundle, model_format, precision)
        kinds = {name: backend.kind(stage) for name, stage in stages.items()}
    names = {name: model_name(bundle, stage, kinds[name]) for name, stage in stages.items()}
    built = {}
    for name, stage in stages.items():
        progress(f"Writing {name}")
        kind, plan = kinds[name], plans.get(name)
        files = _model_files(bundle, stage, kind, model_format, plan.engine if plan else None)
        device = "GPU" if plan else "CPU" if kind == "int8" or model_format == "python" else "AUTO"
        config = _stage_config(names[name], stage, FORMATS[model_format], _max_views(bundle, stage, batch), device)
        sizing = plan.sizing if plan else size_stage(bundle, stage, kind, size or USUAL_SIZE, batch)
        model = _write_model(out, config, files) / next(iter(files))
        built[name] = BuiltStage(model, bundle.precision(name, kind), plan.run_ms if plan else {}, sizing)
    for chain in bundle.chains(*sides).values():
        models = [names[stage.name] for stage in chain.stages]
        max_views = min(_max_views(bundle, stage, batch) for stage in chain.stages)
        _write_model(out, _ensemble_config(chain, models, max_views), {})
    return Build(built)


def _check_servers_tensorrt() -> None:
    """Triton loads only the plans of its own TensorRT, whose version NVIDIA's images state in this variable."""
    ours, theirs = import_tensorrt("tensorrt").__version__, os.environ.get("TRT_VERSION", "").partition("+")[0]
    if not theirs:
        _log.warning(
            "These plans load only in a Triton with TensorRT %s. Its image's TRT_VERSION says which it has.", ours
        )
    elif any(mine != its for mine, its in zip(ours.split("."), theirs.split("."), strict=False)):
        raise SemlinkError(
            f"Triton has TensorRT {theirs}, as TRT_VERSION says, and would refuse plans from {ours}. "
            f"Run: pip install tensorrt=={theirs}, or use --format onnx."
        )


def _graphs_for(bundle: Bundle, model_format: str, precision: str) -> Backend:
    """INT8 is for a CPU. On a GPU, ONNX Runtime runs it slower than FP16."""
    if model_format == "onnx" and (precision == "fp16" or (precision == "auto" and bundle.is_calibrated)):
        return TensorRtGraphsOnCpu(bundle, "fp16")
    if model_format == "python" and precision == "fp16":
        raise SemlinkError("--format python runs on the CPU, in int8 or fp32. For fp16, use --format onnx.")
    return CpuBackend(bundle, precision)


def _max_views(bundle: Bundle, stage: Stage, pairs: int) -> int:
    """Sound takes its INT8 ranges from the whole batch, and a user's detector takes one view a call."""
    return 2 * pairs if bundle.part.takes_views and stage.inputs[0].shape[0] == "batch" else 0


def _model_files(bundle: Bundle, stage: Stage, kind: GraphKind, model_format: str, engine: Path | None) -> Files:
    if engine:
        return {"model.plan": engine}
    files: dict[str, bytes | Path] = {"model.onnx": bundle.graph(stage.name, kind)}
    if bundle.data_folder(stage.name, kind):
        data = bundle.checked_path(data_file(stage.name, kind))
        files[data.name] = data
    if model_format == "python":
        files["model.py"] = Path(__file__).parents[1] / "backends" / "triton" / "python_model.py"
    return files


def _check_is_ours(out: Path) -> None:
    """Triton takes every folder in a repository for a model, so it must not be a folder of something else."""
    if out.exists() and not (out.is_dir() and all((each / _CONFIG).is_file() for each in out.glob("[!.]*"))):
        raise SemlinkError(f"{out} exists, and is not a Triton model repository. Choose a new or empty folder.")


def _write_model(out: Path, config: Any, files: Files) -> Path:
    """Return the folder of its one version."""
    with staged(out / config.name) as scratch:
        (scratch / "1").mkdir(parents=True)
        for name, content in files.items():
            if isinstance(content, Path):
                shutil.copyfile(content, scratch / "1" / name)
            else:
                (scratch / "1" / name).write_bytes(content)
        (scratch / _CONFIG).write_text(
            _HEADING + text_format.MessageToString(config, use_short_repeated_primitives=True)
        )
        if (out / config.name).exists():
            shutil.rmtree(out / config.name)
    return out / config.name / "1"


def _stage_config(name: str, stage: Stage, backend: str, max_views: int, device: str) -> Any:
    """`device` is CPU, GPU, or AUTO for a GPU if it has one."""
    config = _config(name, stage, max_views, backend=backend, instance_group=[{"kind": f"KIND_{device}", "count": 1}])
    if backend == "onnxruntime" and device != "CPU":
        # TF32 has FP16's ten bits, with which layers that stay in FP32 fail their checks.
        accelerators = config.optimization.execution_accelerators
        accelerators.gpu_execution_accelerator.add(name="cuda", parameters={"use_tf32": "0"})
    if max_views:
        # Requests are joined whole and in order, so a left view stays beside its right one.
        config.dynamic_batching.max_queue_delay_microseconds = _QUEUE_DELAY_US
    return config


def _ensemble_config(chain: Chain, models: Sequence[str], max_views: int) -> Any:
    """A chain in one request. The tensors between its stages stay on the server."""
    config = _config(ensemble_name(chain, models), chain, max_views, platform="ensemble")
    for model, stage in zip(models, chain.stages, strict=True):
        taken, given = ({name: name for name in names} for names in (stage.input_names, stage.output_names))
        config.ensemble_scheduling.step.add(model_name=model, model_version=-1, input_map=taken, output_map=given)
    return config


def _config(name: str, stage: Stage, max_views: int, **fields: object) -> Any:
    """With `max_views` of 0, Triton takes each request alone. Otherwise it adds the batch axis itself."""
    config = ModelConfig(name=name, max_batch_size=max_views, **fields)
    for tensors, specs in ((config.input, stage.inputs), (config.output, stage.outputs)):
        for spec in specs:
            dims = [-1 if isinstance(axis, str) else axis for axis in spec.shape[1 if max_views else 0 :]]
            tensors.add(name=spec.name, data_type=f"TYPE_{DATA_TYPES[spec.dtype]}", dims=dims)
    return config
