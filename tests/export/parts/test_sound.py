"""Sound from a checkpoint to calibrated graphs, with random weights."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from semlink.calibration.gate import NOT_FINITE_COST, Gate, GraphMaker
from semlink.calibration.parts.sound import SOUND_INT8_LIMIT_DB, SoundTrials
from semlink.calibration.reports import Report
from semlink.calibration.trials import Footage
from semlink.common.errors import SemlinkError
from semlink.engines.backend import open_backend
from semlink.engines.backends.cpu.backend import runner_on_cpu, session_options
from semlink.engines.bundle.bundle import CALIBRATION_REPORT, MANIFEST, REFERENCE_TENSORS, Bundle
from semlink.engines.bundle.packing import replaceable_part
from semlink.engines.parts.sound import SOUND, VOCABULARY, SoundPreset
from semlink.export.bundling import export_parts
from semlink.export.exporter import Request
from semlink.export.graphs import onnx_from_module
from semlink.export.parts.sound import sound_source
from semlink.models.checkpoint import Checkpoint, CheckpointError
from semlink.runtime.outputs.video import VideoWriter
from sound_weights import random_checkpoint
from support import semlink_here, stereo_pair


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "sound.safetensors"
    random_checkpoint("average").save(path)
    return path


@pytest.fixture(scope="module")
def made(weights, tmp_path_factory):
    """The folder, and what export and calibrate printed."""
    folder = tmp_path_factory.mktemp("sound")
    with VideoWriter(folder / "odd width.mp4") as video:
        for number in range(6):
            video.write(stereo_pair(161, 96, number).left, number / 10)
    exported = semlink_here(
        "export", "--part", "sound", "--weights", weights, "--agent-attention", "--out", folder / "out"
    )
    return folder / "out", exported, semlink_here("calibrate", folder / "out", "--data", folder / "odd width.mp4")


@pytest.fixture(scope="module")
def bundle(made):
    return Bundle.open(made[0], SOUND)


@pytest.fixture(scope="module")
def cost(bundle):
    return SoundTrials(bundle, Footage(pictures=[(stereo_pair().left, 7.0)])).stage_cost


@pytest.mark.long
def test_export_reports_every_stage_and_its_options(made, bundle):
    report = made[1]["sound"]
    assert list(report["differences"]) == list(bundle.layout_as(SoundPreset).stages)
    assert (report["preset"], report["untrained"], report["agent_attention"]) == ("edge", False, True)
    assert int(report["features_id"], 16) == bundle.stream_weights_id
    assert bundle.arrays(VOCABULARY)["keys"].dtype == np.int64


@pytest.mark.long
def test_a_folder_with_only_sound_has_no_link(made):
    with pytest.raises(SemlinkError, match="has no stereo link"):
        open_backend(bundle=made[0])


@pytest.mark.long
def test_the_torch_backend_rebuilds_the_same_mixer_and_attention(made):
    backend = open_backend("torch", made[0], part=SOUND)
    assert [backend.runner(stage).precision for stage in backend.bundle.stages().values()] == ["fp32"] * 11


@pytest.mark.long
def test_a_graph_gets_back_exactly_the_weights_that_it_shares(bundle):
    source = sound_source(random_checkpoint("average"), Request())
    sample = source.samples(source.runners())[1]
    whole = onnx_from_module(source.layout.stages["mel_decoder"], source.networks["mel_decoder"], sample)
    assert bundle.graph("mel_decoder", "fp32") == whole
    for kind in ("fp32", "fp16"):
        assert len(bundle.read(f"{kind}/unet.onnx")) < len(bundle.graph("unet", kind)) / 20


@pytest.mark.long
def test_calibration_says_what_is_narrow_and_why_the_rest_is_not(made, bundle):
    report = Report.model_validate_json(bundle.read(CALIBRATION_REPORT))
    assert made[2]["sound"]["costs"] == report.costs
    assert 0 < report.costs["fp16"] < report.costs["int8"] < SOUND_INT8_LIMIT_DB
    for kind in ("int8", "int8-tensorrt"):
        in_int8 = [name for name in bundle.stages() if bundle.precision(name, kind) == "int8"]
        assert in_int8 == [name for name, stage in report.stages.items() if kind not in stage.left_out]
        assert in_int8 == ["video_encoder", "unet", "mel_inverter", "vocoder"]
    assert [bundle.precision(name, "int8-tensorrt") for name in ("mixer", "text_encoder")] == ["fp16", "fp32"]


@pytest.mark.long
def test_the_cpu_fuses_each_int8_layer_with_its_bias_and_cannot_saturate(bundle, tmp_path):
    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(bundle.graph("unet", "int8"), options)
    graph = onnx.load(tmp_path / "fused.onnx").graph
    operators = {node.op_type for node in graph.node}
    assert operators >= {"MatMulIntegerToFloat", "LayerNormalization", "QuickGelu"}
    assert not operators & {"MatMulInteger", "Sigmoid"}
    assert all(node.input[-1].endswith("bias") for node in graph.node if node.op_type == "MatMulIntegerToFloat")
    integers = [onnx.numpy_helper.to_array(each) for each in graph.initializer if each.data_type == each.INT8]
    assert max(np.abs(each.astype(int)).max() for each in integers) * 255 * 2 < 2**15


@pytest.mark.long
def test_layers_that_change_the_sound_too_much_stay_wider(bundle, cost):
    stage, fp32 = bundle.stages()["unet"], onnx.load_from_string(bundle.graph("unet", "fp32"))
    limit_db = 0.8 * cost(runner_on_cpu(bundle, stage, "int8"))
    reference = bundle.arrays(REFERENCE_TENSORS)
    gate = Gate(
        stage,
        GraphMaker(fp32, {}, has_attention=True, is_dynamic=True),
        cost,
        reference,
        max_groups=3,
        ranks_on_reference=True,
    )
    report = gate.run("int8", limit_db)
    assert report.cost <= limit_db < report.cost_of_all_layers
    assert 0 < len(report.wider_layers) < report.layers


@pytest.mark.long
def test_an_overflow_late_in_sampling_fails_the_trial(bundle, cost, monkeypatch):
    unet = runner_on_cpu(bundle, bundle.stages()["unet"], "fp32")
    run = unet._run
    monkeypatch.setattr(unet, "_run", lambda inputs: [run(inputs)[0] + (np.inf if inputs["time"][0] < 200 else 0)])
    assert cost(unet) == NOT_FINITE_COST


@pytest.mark.long
def test_only_another_video_encoder_keeps_a_folder_from_being_replaced(made, bundle):
    def retrained(name):
        checkpoint = random_checkpoint("average")
        checkpoint.tensors[f"sound.{name}"] += 1
        return sound_source(checkpoint, Request()).manifest

    other_unet = retrained("unet.head.bias")
    assert other_unet.weights_id != bundle.manifest.weights_id
    assert replaceable_part(made[0], other_unet).folder == bundle.folder
    with pytest.raises(SemlinkError, match="holds another video encoder"):
        replaceable_part(made[0], retrained("video_encoder.head.0.bias"))


def test_the_known_sounds_are_those_of_the_unet():
    checkpoint = random_checkpoint()
    assert sound_source(checkpoint, Request()).manifest.sounds == {}
    checkpoint.recipes["sound.unet"]["sounds"] = {"zither": []}
    assert sound_source(checkpoint, Request()).manifest.sounds == {"zither": []}
    assert "rain" in sound_source(Checkpoint(), Request()).manifest.sounds


def test_a_weight_too_large_for_float16_is_refused():
    checkpoint = random_checkpoint()
    checkpoint.tensors["sound.unet.head.bias"][0] = 1e6
    with pytest.raises(CheckpointError, match=r"unet\.head\.bias is not finite"):
        sound_source(checkpoint, Request())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"part": "video"}, "Choose from link, detector, radio"),
        ({"part": "link"}, "would go unused"),
        ({"preset": "paper"}, "another preset"),
        ({"preset": "diff-foley", "part": "link"}, "only sound"),
        ({"embedded_classifier": True}, "for --preset diff-foley"),
        ({"text_model": "t5"}, "for --preset paper"),
        ({"part": "sound", "ratio": 30}, "--ratio is for --part link"),
    ],
)
def test_options_that_do_not_go_together_write_nothing(weights, tmp_path, options, cause):
    with pytest.raises(SemlinkError, match=cause):
        export_parts(tmp_path / "out", [weights], **options)
    assert list(tmp_path.iterdir()) == []


def test_paper_weights_choose_the_part_and_must_be_whole(tmp_path):
    Checkpoint({"paper_sound.vocoder.head.bias": torch.zeros(1)}).save(tmp_path / "weights")
    with pytest.raises(SemlinkError, match=r"none were given for video_encoder, .*--untrained"):
        export_parts(tmp_path / "out", [tmp_path / "weights"], "paper")
    assert not (tmp_path / "out" / MANIFEST).exists()
