"""Graphs over 2 GB through every step, with a small network and a lowered threshold."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from semlink.calibration.calibrate import calibrate
from semlink.calibration.parts.sound import SoundTrials
from semlink.calibration.verify import verify
from semlink.common.errors import SemlinkError
from semlink.engines.backend import open_backend
from semlink.engines.backends.providers import CudaProviderBackend
from semlink.engines.build.building import build
from semlink.engines.bundle import external_data as external
from semlink.engines.bundle.bundle import REFERENCE_TENSORS, Bundle, array_bytes, data_file
from semlink.engines.bundle.packing import pack_sides, write_bundle
from semlink.engines.parts.sound import EDGE_SOUND, SOUND, SoundPreset
from semlink.export.bundling import exported_files
from semlink.export.exporter import Request
from semlink.export.parts.sound import sound_source
from sound_weights import random_checkpoint
from support import skip_without

STAGE = EDGE_SOUND.stages["mel_decoder"]
WEIGHT_BYTES = 4 * (128 * 512 + 3 * 128 * 192 + 192 * 512)


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    """A bundle of one stage, which says that it is full size."""
    folder, source = tmp_path_factory.mktemp("external"), sound_source(random_checkpoint(), Request())
    samples = source.samples(source.runners())
    source = replace(source, samples=lambda runners: samples)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(external, "LARGEST_INLINE_BYTES", WEIGHT_BYTES // 2)
        patch.setattr(SoundPreset, "stages", {STAGE.name: STAGE})
        patch.setattr(SoundPreset, "shares_weights", False)
        patch.setattr(SoundTrials, "_can_generate", False)
        files, _ = exported_files(source, folder / "scratch")
        write_bundle(folder / "bundle", source.manifest, files)
        calibrate(Bundle.open(folder / "bundle", SOUND), [])
        yield folder / "bundle"


@pytest.fixture
def bundle(calibrated, tmp_path):
    return Bundle.open(shutil.copytree(calibrated, tmp_path / "bundle"), SOUND)


@pytest.mark.parametrize(("kind", "share"), [("fp32", 1), ("fp16", 0.5)])
def test_the_weights_are_in_a_standard_data_file(bundle, kind, share):
    assert (bundle.folder / data_file(STAGE.name, kind)).stat().st_size == share * WEIGHT_BYTES
    assert len(bundle.graph(STAGE.name, kind)) < WEIGHT_BYTES / 20
    onnx.checker.check_model(onnx.load(bundle.folder / kind / f"{STAGE.name}.onnx"), full_check=True)


@pytest.mark.parametrize(
    ("backend", "precision", "in_use"),
    [("onnxruntime", "int8", "fp32"), ("tensorrt-on-cpu", "int8", "fp16"), ("torch", "fp32", "fp32")],
)
def test_it_verifies_and_says_what_it_really_runs_in(bundle, backend, precision, in_use):
    opened = open_backend(backend, bundle.folder, precision, part=SOUND)
    (check,) = verify(opened)
    assert (check.passed, check.precision, opened.precision) == (True, in_use, in_use)


def test_a_gpu_provider_finds_the_data(bundle, monkeypatch):
    monkeypatch.setattr(CudaProviderBackend, "provider", "CPUExecutionProvider")
    monkeypatch.setattr(CudaProviderBackend, "device", "cpu")
    monkeypatch.setattr(CudaProviderBackend, "_providers", lambda *_: [("CPUExecutionProvider", {})])
    assert CudaProviderBackend(bundle).runner(STAGE).precision == "fp16"


def test_a_cpu_engine_has_its_own_data_and_is_sized(bundle):
    built = build(bundle, "cpu").stages[STAGE.name]
    assert built.engine.stat().st_size < WEIGHT_BYTES / 20
    assert built.sizing.weights_mb == pytest.approx(WEIGHT_BYTES / 1e6, rel=0.02)
    assert built.sizing.gmacs == pytest.approx(128 * WEIGHT_BYTES / 4 / 1e9)
    shutil.rmtree(bundle.folder / "fp32")
    assert open_backend(bundle=bundle.folder, part=SOUND).runner(STAGE).precision == "fp32"


@pytest.mark.long
def test_the_real_builder_finds_the_data(bundle):
    skip_without("tensorrt_rtx")
    assert build(bundle, "rtx").stages[STAGE.name].engine.stat().st_size > WEIGHT_BYTES / 2


def test_a_cut_bundle_takes_the_data_along(bundle, tmp_path):
    packed = pack_sides(bundle, ["receiver"], tmp_path / "packed")
    assert [check.passed for check in verify(open_backend("tensorrt-on-cpu", packed, part=SOUND))] == [True]


def test_changed_data_is_never_loaded(bundle):
    with (bundle.folder / data_file(STAGE.name, "fp32")).open("r+b") as file:
        file.write(b"changed")
    with pytest.raises(SemlinkError, match=r"mel_decoder\.data is missing, or differs"):
        open_backend(bundle=bundle.folder, part=SOUND).runner(STAGE)


def test_a_stage_that_overflows_in_fp16_stays_in_fp32_and_loses_its_old_graph(bundle):
    tensors = bundle.arrays(REFERENCE_TENSORS)
    runner = open_backend(bundle=bundle.folder, part=SOUND).runner(STAGE)
    tensors["latents"] *= np.float32(1e8)
    bundle.write({REFERENCE_TENSORS: array_bytes(tensors | runner(tensors))})
    report = calibrate(bundle, [])
    assert report.stages[STAGE.name].left_out["fp16"] == "most of its weights cost too much"
    assert {precisions[STAGE.name] for precisions in bundle.manifest.precisions.values()} == {"fp32"}
    assert list((bundle.folder / "fp16").iterdir()) == []
