import pytest
from semlink.models.checkpoint import read_checkpoints
from semlink.training.sound import diffusion
from semlink.training.train import train
from sound_support import clicks, moving_pictures, tone, write_clip

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Runs one step on the smallest batches, and returns the checkpoint's tensors and the loss."""
    from diffusers import AutoencoderKL

    folder = tmp_path_factory.mktemp("full-size")
    write_clip(folder / "clips" / "siren" / "a.wav", sound=tone(800))
    write_clip(folder / "clips" / "a.mkv", moving_pictures(50), sound=clicks([0.5, 1.3], 2))
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    AutoencoderKL(**blocks, block_out_channels=(128, 256, 512, 512), layers_per_block=2).save_pretrained(folder / "vae")

    def run(network):
        losses, frozen = [], network in ("unet", "alignment")
        settings = {"steps": 1, "preset": "paper", "text_model": "google/flan-t5-small" if network == "cvalp" else None}
        settings |= {"vae": str(folder / "vae"), "init": [folder / "cvalp"]} if frozen else {}
        train(network, [folder / "clips"], folder / network, **settings, progress=lambda *step: losses.append(step[3]))
        return read_checkpoints([folder / network], "paper").tensors, losses[0]

    with pytest.MonkeyPatch.context() as patch:
        for name in ("cvalp._SOUNDS", "cvalp._VIDEOS", "diffusion._TAKES", "diffusion._CAMERA_MOVES"):
            patch.setattr(f"semlink.training.sound.{name}", 1)
        patch.setattr(diffusion, "_BATCH_STEPS", {False: 64})
        yield run


@pytest.mark.parametrize(
    ("network", "stages"),
    [
        ("cvalp", {"video_encoder", "audio_encoder", "text_encoder"}),
        ("vocoder", {"vocoder"}),
        ("alignment", {"alignment", "mel_encoder", "mel_decoder"}),
        ("unet", {"mixer", "unet", "mel_encoder", "mel_decoder"}),
    ],
)
def test_each_full_size_network_takes_a_step(trained, network, stages):
    tensors, loss = trained(network)
    assert {name.split(".")[1] for name in tensors} == stages
    assert 0 < loss < 100
