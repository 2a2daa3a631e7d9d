import numpy as np
from semlink.engines.parts.sound import EDGE_SOUND
from semlink.runtime.sound.spectra import onsets_s
from semlink.training.sound.data.clips import MEL_FPS, Clips, Crop
from semlink.training.sound.data.placed import event_frames, placed
from sound_support import clicks, moving_pictures, tone, write_clip

HEARD_S = [0.5, 1.3, 1.8, 3.1]


def read(folder):
    write_clip(folder / "dog_bark" / "a.wav", sound=clicks([0.3, 0.9], 1.5))
    write_clip(folder / "car_horn" / "a.wav", sound=tone(400, 2) + tone(2000, 2) + 20 * clicks([], 2))
    write_clip(folder / "rain" / "a.wav", sound=50 * clicks([], 2))
    write_clip(folder / "a.mkv", moving_pictures(20), fps=5, sound=clicks(HEARD_S, 4))
    clips = Clips([folder], EDGE_SOUND, pictures=True)
    return clips, Crop(clips.videos[0], 0.0, clips.videos[0].mels[0]())


def test_a_sudden_sound_starts_at_each_event_and_nowhere_else(tmp_path):
    clips, video = read(tmp_path)
    assert [group[0].file.caption for group in clips.sudden] == ["car horn", "dog bark"]
    np.testing.assert_allclose(event_frames(video) / MEL_FPS, HEARD_S, atol=0.033)
    for (sound,) in clips.sudden:
        for seed in range(5):
            mel = placed(sound, video, np.random.default_rng(seed))
            assert (mel.shape, mel.dtype) == (video.mel.shape, np.float32)
            np.testing.assert_allclose(onsets_s(mel), HEARD_S, atol=0.05)


def test_what_is_placed_is_the_sound_and_not_the_videos_own(tmp_path):
    clips, video = read(tmp_path)
    (horn,) = clips.sudden[0]
    mel, own_peak = placed(horn, video, np.random.default_rng(0)), horn.mels[0]()[30].argmax()
    assert all(abs(mel[frame + 6].argmax() - own_peak) <= 3 for frame in event_frames(video))
