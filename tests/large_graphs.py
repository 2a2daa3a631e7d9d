"""One full-size sound stage as an ONNX graph: run, compared, and built by the real TensorRT builder."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
from semlink.calibration.graphs.fp16 import fp16_from_fp32
from semlink.calibration.graphs.layers import layer_names
from semlink.engines.backends.cpu.backend import session_options
from semlink.engines.backends.tensorrt.builder import Job, run_job
from semlink.engines.bundle.external_data import read_values, write_data
from semlink.engines.lint import faults
from semlink.engines.parts.sound import SOUND_PRESETS
from semlink.export.graphs import onnx_from_module, save_large_onnx
from support import skip_without


def relative_error(found, expected):
    assert found.shape == expected.shape
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def stage_for(name, preset="diff-foley", **changes):
    """`changes` gives tensors other shapes or types, for vectors that are smaller than a real window."""
    stage = SOUND_PRESETS[preset].stages[name]
    inputs, outputs = (
        tuple(dataclasses.replace(spec, **changes.get(spec.name, {})) for spec in specs)
        for specs in (stage.inputs, stage.outputs)
    )
    return dataclasses.replace(stage, inputs=inputs, outputs=outputs)


def named(stage, inputs):
    return {name: np.ascontiguousarray(array) for name, array in zip(stage.input_names, inputs, strict=True)}


def exported(stage, module, *sample):
    return onnx_from_module(stage, module, named(stage, sample))


def exported_with_data(stage, module, folder, *sample):
    """The weights go to a file in `folder`, which spares the many copies that protobuf makes of them."""
    path = folder / f"{stage.name}.onnx"
    save_large_onnx(stage, module, named(stage, sample), path, path.with_suffix(".data"))
    return path.read_bytes()


def runner(stage, graph, folder=None):
    options = session_options(folder)
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda *inputs: session.run(None, named(stage, inputs))[0]


def in_fp16(graph, folder=None):
    """With every layer in FP16, and linted. `folder` is that of its external data."""
    fp32 = onnx.load_from_string(graph)
    fp16 = fp16_from_fp32(fp32, layer_names(fp32), with_attention=True)
    if folder:
        write_data(fp16, lambda tensor: read_values(tensor, folder), folder / "fp16.data")
    assert faults(fp16) == []
    return fp16.SerializeToString()


def engine_bytes(stage, graph, folder, largest_batch):
    """The size of an engine for a whole window."""
    skip_without("tensorrt_rtx")
    lengths = [SOUND_PRESETS["paper"].window_lengths(64, batch) for batch in (1, 1, largest_batch)]
    job = Job(
        library="tensorrt_rtx",
        data_folder=folder,
        engine=folder / f"{stage.name}.engine",
        timing_cache=folder / "timings",
        workspace_mb=4096,
        profile={spec.name: [spec.shape_at(each) for each in lengths] for spec in stage.inputs},
    )
    run_job(job, graph, stage.name)
    with job.engine.open("rb") as file:
        assert file.read(4)[1:] == b"trt"
    return job.engine.stat().st_size
