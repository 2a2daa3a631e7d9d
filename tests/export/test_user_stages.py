"""The user's own networks in the place of ours, and graphs for other tools."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from my_networks import MySpyNet, MyVocoder
from safetensors.torch import save_file
from semlink.engines.backend import open_backend
from semlink.engines.bundle.bundle import Bundle
from semlink.engines.parts.objects import OBJECTS
from semlink.engines.parts.sound import SOUND
from semlink.export.bundling import export_parts
from semlink.export.exporter import Request
from semlink.export.parts.table import EXPORTERS
from semlink.export.user_stages import open_networks, with_user_stages
from semlink.models.checkpoint import Checkpoint
from semlink.runtime import Receiver, SemlinkError, Transmitter
from support import ROOT, pushed, semlink_here, stereo_pair, stereo_pairs, write_folder

CODE = ROOT / "tests" / "my_networks.py"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def sources():
    return {name: EXPORTERS[name].source(Checkpoint(), Request()) for name in ("link", "sound")}


def saved_as_onnx(module, path, *, dynamic=True, opset=13, dtype=torch.float32):
    """With names of its own, as most files have."""
    axes = {"x": {0: "n", 1: "h", 2: "w"}} if dynamic else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        inputs = (torch.zeros(2, 16, 16, 3, dtype=dtype),)
        torch.onnx.export(module, inputs, path, input_names=["x"], dynamic_axes=axes, opset_version=opset, dynamo=False)
    return path


def replaced(sources, part, **networks):
    return with_user_stages(sources[part], EXPORTERS[part], open_networks(networks, [])[0])


class Changed(MySpyNet):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, thumbnails):
        return self.change(super().forward(thumbnails))


@pytest.mark.long
def test_a_spynet_and_a_vocoder_from_outside_go_from_export_to_a_stream(tmp_path):
    spynet, bundle, pair = MySpyNet(), tmp_path / "bundle", stereo_pair()
    torch.save(MyVocoder().state_dict(), tmp_path / "vocoder.pth")
    stages = (
        "--stage",
        f"spynet={saved_as_onnx(spynet, tmp_path / 'spynet.onnx')}",
        "--stage",
        f"vocoder={CODE}:MyVocoder",
    )
    report = semlink_here("export", *stages, "--weights", tmp_path / "vocoder.pth", "--out", bundle)
    assert (report["user_stages"], report["sound"]["user_stages"]) == (["spynet"], ["vocoder"])
    data = write_folder(tmp_path / "data", stereo_pairs(2))
    for part in ("link", "sound"):
        semlink_here("calibrate", bundle, "--part", part, "--data", data)
        semlink_here("build", bundle, "--part", part, "--target", "cpu", "--size", "64x64")
        assert semlink_here("verify", bundle, "--part", part, "--data", data)["passed"]
    assert semlink_here("verify", bundle, "--backend", "torch")["passed"]

    backend = open_backend(bundle=bundle, precision="fp32")
    expected = spynet(torch.from_numpy(backend.reference["thumbnails"])).detach()
    np.testing.assert_allclose(backend.chain("rebuild")(backend.reference)["flow_px"], expected, atol=1e-4)
    packets = Transmitter(bundle=bundle).encode(pair.left, pair.right)
    assert len(pushed(Receiver(bundle=bundle), packets)) == 1
    with pytest.raises(SemlinkError, match="other weights"):
        pushed(Receiver(), packets)


def test_only_a_stage_that_streams_depend_on_changes_their_id(sources):
    link, sound = sources["link"], sources["sound"]
    ids = [replaced(sources, "link", spynet=each).manifest.weights_id for each in [MySpyNet(), *[MySpyNet()] * 2]]
    assert link.manifest.weights_id != ids[0] != ids[1] == ids[2]
    assert (
        replaced(sources, "link", concealer=link.networks["concealer"]).manifest.weights_id == link.manifest.weights_id
    )
    vocoded = replaced(sources, "sound", vocoder=MyVocoder()).manifest
    assert (vocoded.features_id, vocoded.weights_id == sound.manifest.weights_id) == (sound.manifest.features_id, False)
    encoded = replaced(sources, "sound", video_encoder=sound.networks["video_encoder"]).manifest
    assert encoded.features_id != sound.manifest.features_id


def test_the_shipped_channel_codec_is_left_out_beside_another_transform(sources, caplog):
    link = replaced(sources, "link", analysis=sources["link"].networks["analysis"])
    assert EXPORTERS["radio"].source(Checkpoint(), Request(sources={"link": link})) is None
    assert "left out" in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda flow: flow.permute(0, 3, 1, 2),
            r"gives flow_px as float32 \[2, 2, 8, 8\], and not float32 \[2, 8, 8, 2\]",
        ),
        (torch.Tensor.double, "gives flow_px as float64"),
        (lambda flow: flow / 0, "not finite"),
        (lambda flow: (flow, flow), "for which it must give flow_px"),
        (lambda flow: flow.reshape(2, 8, 8, 2), r"failed on thumbnails \[4, 22, 38, 3\]"),
    ],
)
def test_a_module_that_breaks_the_contract_is_told_how(sources, change, cause):
    with pytest.raises(SemlinkError, match=cause):
        replaced(sources, "link", spynet=Changed(change))


def test_a_graph_that_breaks_the_contract_is_told_how(sources, tmp_path):
    with pytest.raises(SemlinkError, match=r"\[2, 16, 16, 3\] for its input thumbnails.*dynamic"):
        replaced(sources, "link", spynet=saved_as_onnx(MySpyNet(), tmp_path / "fixed.onnx", dynamic=False))
    with pytest.raises(SemlinkError, match=r"has the inputs \['x'\], and needs \['features', 'block_info'\]"):
        replaced(sources, "link", key_decoder=saved_as_onnx(MySpyNet(), tmp_path / "one.onnx"))
    with pytest.raises(SemlinkError, match="FP16 weights"):
        replaced(sources, "link", spynet=saved_as_onnx(MySpyNet().half(), tmp_path / "half.onnx", dtype=torch.half))


@pytest.mark.parametrize("opset", [11, 20])
def test_a_graph_of_any_usual_opset_with_its_weights_beside_it_is_taken(sources, tmp_path, opset):
    path = saved_as_onnx(MySpyNet(), tmp_path / "net.onnx", opset=opset)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="net.onnx.data")
    graph = onnx.load_from_string(replaced(sources, "link", spynet=path).networks["spynet"])
    assert ([each.name for each in graph.graph.input], graph.opset_import[0].version) == (
        ["thumbnails"],
        17 + opset // 20 * 2,
    )


def test_each_state_dict_finds_its_module_however_it_was_saved(tmp_path):
    spynet, vocoder = MySpyNet().state_dict(), MyVocoder().state_dict()
    save_file(spynet, tmp_path / "a.safetensors")
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{name}": each for name, each in vocoder.items()}}, tmp_path / "b.ckpt"
    )
    ours = Bundle.open().folder / "checkpoint.safetensors"
    given = {"spynet": f"{CODE}:MySpyNet", "vocoder": f"{CODE}:MyVocoder"}
    networks, others = open_networks(given, [tmp_path / "b.ckpt", ours, tmp_path / "a.safetensors"])
    torch.testing.assert_close([each.state_dict() for each in networks.values()], [spynet, vocoder])
    assert others == [ours]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--stage spynet", "NAME=FILE"),
        ("--stage spynet=absent.onnx", "no file absent.onnx"),
        ("--stage spynet=other.pth", "not an ONNX file.*FILE.py:NAME"),
        ("--stage spynet=CODE", "Say which class"),
        ("--stage spynet=CODE:Absent", "could not be made: AttributeError"),
        ("--stage spynet=CODE:MySpyNet", "random weights"),
        (
            "--stage spynet=CODE:MySpyNet --weights other.pth",
            r"Missing: layers\.0\.weight, .*Unexpected: from_mel\.weight",
        ),
        ("--part link --stage vocoder=CODE:MyVocoder --weights other.pth", "No stage 'vocoder'.*spynet"),
        ("--weights other.pth", "A plain state dict is for"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(MyVocoder().state_dict(), "other.pth")
    with pytest.raises(SemlinkError, match=cause):
        semlink_here("export", "--out", "out", *(word.replace("CODE", str(CODE)) for word in options.split()))
    assert [path.name for path in tmp_path.iterdir()] == ["other.pth"]


@pytest.mark.long
def test_a_graph_that_tensorrt_would_get_wrong_is_refused(tmp_path):
    with pytest.raises(SemlinkError, match=r"spynet is not safe for TensorRT.*float64"):
        export_parts(tmp_path, part="link", stages={"spynet": Changed(lambda flow: flow.double().sin().float())})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.long
@pytest.mark.parametrize("part", [OBJECTS, SOUND], ids=lambda part: part.name)
def test_standalone_graphs_open_in_plain_onnx_runtime_before_and_after_calibration(part, tmp_path, source):
    semlink_here("export", "--standalone", "--part", part.name, "--out", tmp_path / "out")
    if part is OBJECTS:
        semlink_here("calibrate", tmp_path / "out", "--data", source, "--frames", 1)
    bundle = Bundle.open(tmp_path / "out", part)
    assert bundle.weights_id == Bundle.open(None, part).weights_id
    (bundle.folder / "checkpoint.safetensors").unlink()
    graphs = list(bundle.folder.glob("*/*.onnx"))
    assert len(graphs) >= len(bundle.stages())
    for graph in graphs:
        onnx.checker.check_model(graph)
        session = onnxruntime.InferenceSession(graph)
        assert [each.name for each in session.get_inputs()] == bundle.stages()[graph.stem].input_names
