"""Model repositories, read back with Triton's own protobuf. No server here can load the ONNX or the plan kind."""

from pathlib import Path

import onnx
import pytest
from semlink.cli.main import app
from semlink.engines.bundle.bundle import Bundle
from semlink.engines.parts.link import EDGE_STAGES
from semlink.runtime import SemlinkError
from support import semlink_here

messages = pytest.importorskip("tritonclient.grpc.model_config_pb2")
text_format = pytest.importorskip("google.protobuf.text_format")
TYPES = {onnx.TensorProto.FLOAT: messages.TYPE_FP32, onnx.TensorProto.UINT8: messages.TYPE_UINT8}


def built(out, *options):
    return semlink_here("build", "--target", "triton", "--part", "link", "--out", out, *options)


def configs(repository):
    found = {
        folder.name: text_format.Parse((folder / "config.pbtxt").read_text(), messages.ModelConfig())
        for folder in repository.iterdir()
    }
    assert all(config.name == name and (repository / name / "1").is_dir() for name, config in found.items())
    return found


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return Path(built(tmp_path_factory.mktemp("models"))["repository"])


def test_each_config_describes_its_graph_and_batches_whole_pairs(repository):
    stages = {name: config for name, config in configs(repository).items() if config.platform != "ensemble"}
    assert sorted(name.rsplit("-", 1)[0] for name in stages) == sorted(f"{name}-fp16" for name in EDGE_STAGES)
    for name, config in stages.items():
        assert (config.backend, config.max_batch_size) == ("onnxruntime", 16)
        assert config.dynamic_batching.max_queue_delay_microseconds == 1000
        (cuda,) = config.optimization.execution_accelerators.gpu_execution_accelerator
        assert (cuda.name, dict(cuda.parameters)) == ("cuda", {"use_tf32": "0"})
        graph = onnx.load(repository / name / "1" / "model.onnx").graph
        for declared, values in ((config.input, graph.input), (config.output, graph.output)):
            assert {each.name: (each.data_type, [-1, *each.dims]) for each in declared} == {
                each.name: (TYPES[tensor.elem_type], [axis.dim_value or -1 for axis in tensor.shape.dim])
                for each in values
                for tensor in [each.type.tensor_type]
            }


def test_each_step_of_an_ensemble_finds_its_model_and_its_inputs(repository):
    found = configs(repository)
    ensembles = [config for config in found.values() if config.platform == "ensemble"]
    assert sorted(len(config.ensemble_scheduling.step) for config in ensembles) == [4, 5]
    for config in ensembles:
        present = {each.name for each in config.input}
        for step in config.ensemble_scheduling.step:
            assert {each.name for each in found[step.model_name].input} == set(step.input_map) <= present
            present |= set(step.output_map.values())
        assert [each.name for each in config.output] == ["rebuilt", "flow_px"]


def test_another_precision_goes_beside_the_first_and_the_same_replaces_it(tmp_path):
    for precision, count in (("int8", 3), ("int8", 3), ("fp32", 6)):
        built(tmp_path, "--side", "transmitter", "--precision", precision, "--batch", 1)
        assert len(found := configs(tmp_path)) == count
    assert {(name.split("-")[1], config.instance_group[0].kind) for name, config in found.items()} == {
        ("int8", messages.ModelInstanceGroup.KIND_CPU),
        ("fp32", messages.ModelInstanceGroup.KIND_AUTO),
    }


@pytest.mark.slow
def test_plans_are_the_engines_that_were_built(gpu, tmp_path):
    """With the double of TensorRT."""
    stages = built(tmp_path / "models", "--format", "plan", "--side", "receiver", "--size", "96x64")["stages"]
    engines = {path.read_bytes() for path in Bundle.open().engine_folder.glob("tensorrt/*.engine")}
    for stage in stages.values():
        plan = Path(stage["engine"])
        assert (plan.name, configs(tmp_path / "models")[plan.parents[1].name].backend) == ("model.plan", "tensorrt")
        assert plan.read_bytes() in engines
    assert len(stages) == 6


def test_plans_are_refused_for_a_triton_with_another_tensorrt(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("TRT_VERSION", "10.13.2.6+cuda13.0.0.044")
    with pytest.raises(SemlinkError, match=r"Triton has TensorRT 10\.13\.2\.6.*plans from 10\.3\.0"):
        built(tmp_path / "models", "--format", "plan")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target triton --format engine", "no format 'engine'"),
        ("--target triton --format python --precision fp16", "For fp16, use --format onnx"),
        ("--target triton --batch 0", "from 1 to 8"),
        ("--target triton --out .", "not a Triton model repository"),
        ("--target cpu --format onnx", "is for --target triton"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SemlinkError, match=message):
        app(["build", *options.split()], standalone_mode=False)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
