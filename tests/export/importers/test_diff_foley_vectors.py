"""Stand-in weights through the importer and ONNX Runtime, against what Diff-Foley's own code gives with them."""

import shutil

import numpy as np
import pytest
from large_graphs import engine_bytes, exported, exported_with_data, in_fp16, relative_error, runner, stage_for
from semlink.engines.parts.sound import MAX_BRANCHES, SOUND_PRESETS, Schedule
from semlink.export.importers.diff_foley import import_diff_foley
from semlink.runtime.sound.generation.sampling import dpm_solver, guided_noise
from stand_ins import needs_vectors, vectors, write_checkpoints

pytestmark = [needs_vectors, pytest.mark.long]
TOLERANCE, LATENT_SCALE = 1e-4, 0.18215


@pytest.fixture
def scratch(tmp_path):
    """Emptied at once, since pytest would keep gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def matches(record_property):
    def check(what, found, expected, tolerance=TOLERANCE):
        record_property(what, error := relative_error(found, expected))
        assert error < tolerance, what

    return check


def imported(folder, table, **options):
    return import_diff_foley(str(write_checkpoints(folder, [table])), **options).stages()


def as_steps(picture):
    return np.ascontiguousarray(picture.reshape(len(picture), -1, picture.shape[3]).transpose(0, 2, 1))


def test_the_video_encoder(scratch, matches):
    golden = vectors("cavp_video")
    # The vector's pixels lie between the levels of uint8.
    frames = 255 * golden["video"].transpose(0, 1, 3, 4, 2)
    stage = stage_for("video_encoder", frames={"shape": ("batch", "video_frames", 64, 64, 3), "dtype": "float32"})
    run = runner(stage, exported(stage, imported(scratch, "cavp_video")["video_encoder"], frames[:, :2]))
    matches("features", run(np.concatenate([frames[:, ::-1], frames]))[1:], golden["features"])


def test_the_audio_encoder(scratch, matches):
    golden, stage = vectors("cavp_audio"), stage_for("audio_encoder")
    mel = golden["mel"].transpose(0, 2, 1)
    graph = exported_with_data(stage, imported(scratch, "cavp_audio")["audio_encoder"], scratch, mel[:, :32])
    matches("features", runner(stage, graph, scratch)(mel), golden["features"])


def test_the_embedder(scratch, matches):
    golden, stage = vectors("cond_embedder"), stage_for("mixer")
    run = runner(stage, exported(stage, imported(scratch, "cond_embedder")["mixer"], golden["features"][:, :8]))
    matches("context", run(golden["features"]), golden["context"])
    matches("context of zeros", run(0 * golden["features"]), golden["context_of_zero_features"])


def classifier_graph(stage, modules):
    """Traced at another batch and length than it runs at."""
    shapes = (1, 16, 64), (1,), (1, 8, 512)
    return exported(stage, modules[stage.name], *(np.ones(shape, np.float32) for shape in shapes))


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    folder = write_checkpoints(tmp_path_factory.mktemp("classifier"), ["classifier"])
    yield {
        context: import_diff_foley(str(folder), embedded_classifier=context == "embedded").stages()
        for context in ("raw", "embedded")
    }
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def raw_gradient(classifiers):
    """For any number of rows, since the sampler's vector has 8."""
    free = {"shape": ("batch", "steps", "channels")}
    stage = stage_for("alignment_gradient", latents=free, gradient=free)
    return runner(stage, classifier_graph(stage, classifiers["raw"]))


def classifier_vectors():
    golden = vectors("classifier")
    return (as_steps(golden["latent"]), golden["t"], golden["features"]), golden


@pytest.mark.parametrize("context", ["raw", "embedded"])
def test_the_classifier(classifiers, matches, context):
    (inputs, golden), stage = classifier_vectors(), stage_for("alignment")
    run = runner(stage, classifier_graph(stage, classifiers[context]))
    matches("probability", run(*inputs), golden[f"prob_{context}"][:, 0])


def test_the_gradient_on_bare_features(raw_gradient, matches):
    inputs, golden = classifier_vectors()
    matches("gradient", raw_gradient(*inputs), as_steps(golden["grad_raw"]))


def test_the_gradient_on_embedded_features_in_fp32_and_fp16(classifiers, matches):
    (inputs, golden), stage = classifier_vectors(), stage_for("alignment_gradient")
    graph, expected = classifier_graph(stage, classifiers["embedded"]), as_steps(golden["grad_embedded"])
    matches("gradient", runner(stage, graph)(*inputs), expected)
    matches("gradient in FP16", runner(stage, in_fp16(graph))(*inputs), expected, stage.fp16_tolerance)


@pytest.mark.parametrize(("guidance", "classifier_scale"), [("cfg_only", 0), ("double", 50)])
def test_the_sampler(raw_gradient, matches, guidance, classifier_scale):
    golden, schedule, times = vectors("sampler"), Schedule("stable-diffusion"), []
    conditions = as_steps(np.concatenate([0 * golden["c"], golden["c"]]))

    def predict(latents, time):
        times.append(time)
        noises = latents * (0.2 + 0.8 * time / 1000) + 0.1 * conditions
        gradient = raw_gradient(latents, np.float32([time]), golden["features"]) if classifier_scale else None
        return guided_noise(noises, [4.5], gradient, classifier_scale * schedule.levels(time)[1])

    matches("latents", dpm_solver(schedule, predict, as_steps(golden["noise"]), 25), as_steps(golden[guidance]))
    matches("times", np.array(times), golden["model_times"])


@pytest.mark.slow
def test_the_unet_and_its_fp16_engine(scratch, matches, record_property):
    golden, stage = vectors("unet"), stage_for("unet")
    inputs, expected = (as_steps(golden["latent"]), golden["t"], golden["context"]), as_steps(golden["eps"])
    sample = inputs[0][:1, :16], inputs[1][:1], inputs[2][:1, :8]
    graph = exported_with_data(stage, imported(scratch, "unet")["unet"], scratch, *sample)
    matches("noise", runner(stage, graph, scratch)(*inputs), expected)
    half = in_fp16(graph, scratch)
    matches("noise in FP16", runner(stage, half, scratch)(*inputs), expected, stage.fp16_tolerance)
    record_property("engine bytes", size := engine_bytes(stage, half, scratch, MAX_BRANCHES))
    assert 1.6e9 < size < 2e9


@pytest.mark.slow
def test_the_vae(scratch, matches):
    golden, modules = vectors("vae"), imported(scratch, "vae")
    # The vector's mel has 32 bands.
    bands, channels = {"shape": ("batch", "mel_frames", 32)}, {"shape": ("batch", "steps", 16)}
    halves = {
        "mel_encoder": (golden["mel"].transpose(0, 2, 1), LATENT_SCALE * as_steps(golden["mean"])),
        "mel_decoder": (as_steps(golden["latent"]), golden["decoded"][:, 0].transpose(0, 2, 1)),
    }
    for name, (inputs, expected) in halves.items():
        stage = stage_for(name, mel=bands, latents=channels, encoded_latents=channels)
        graph = exported(stage, modules[name], inputs[:, : inputs.shape[1] // 2])
        matches(name, runner(stage, graph)(inputs), expected)
        matches(f"{name} in FP16", runner(stage, in_fp16(graph))(inputs), expected, stage.fp16_tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("alignment_gradient", "classifier"),
        ("alignment", "classifier"),
        ("mixer", "cond_embedder"),
        ("video_encoder", "cavp_video"),
        ("audio_encoder", "cavp_audio"),
        ("mel_encoder", "vae"),
        ("mel_decoder", "vae"),
    ],
)
def test_an_fp16_engine_builds_for_a_whole_window(scratch, record_property, name, table):
    stage, lengths = stage_for(name), SOUND_PRESETS["diff-foley"].window_lengths(8)
    sample = [np.ones(spec.shape_at(lengths), spec.dtype) for spec in stage.inputs]
    half = in_fp16(exported(stage, imported(scratch, table)[name], *sample))
    record_property("engine bytes", size := engine_bytes(stage, half, scratch, largest_batch=2))
    assert size > len(half) / 2
