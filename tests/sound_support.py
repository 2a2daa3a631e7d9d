"""Videos and sounds that the tests of generated sound need."""

from fractions import Fraction

import av
import numpy as np
import pytest
from support import DATA, stereo_pair

needs_sounds = pytest.mark.skipif(not (DATA / "sounds").is_dir(), reason="needs sounds and hits in ../shared/data")
RATE = 16_000


def moving_pictures(count, width=96, height=64):
    """A real scene, across which a bar jumps to and fro."""
    scene = stereo_pair(width, height).left
    for number in range(count):
        picture = scene.copy()
        picture[:, abs(number * 7 % (2 * width) - width) :][:, :6] = 255
        yield picture


def write_clip(path, pictures=(), *, fps=25, times_s=None, codec="libx264", turns=0, sound=None, rate=RATE):
    pictures = list(pictures)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        if pictures:
            video = container.add_stream(codec, fps, options={"qp": "0"} if codec == "libx264rgb" else {})
            video.height, video.width = pictures[0].shape[:2]
            video.pix_fmt = {"libx264rgb": "rgb24", "gif": "rgb8"}.get(codec, "yuv420p")
            time_base = video.codec_context.time_base = Fraction(1, 1000 if times_s else fps)
            if turns:
                video.set_display_rotation(90 * turns)
        if sound is not None:
            channels = np.atleast_2d(sound).astype(np.float32)
            layout = "mono" if len(channels) == 1 else "stereo"
            audio = container.add_stream("pcm_s16le", rate, layout=layout)
            frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
            frame.sample_rate, frame.pts = rate, 0
            container.mux([*audio.encode(frame), *audio.encode(None)])
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame.pts, frame.time_base = round(1000 * times_s[number]) if times_s else number, time_base
            container.mux(video.encode(frame))
        if pictures:
            container.mux(video.encode(None))
    return path


def tone(hz, seconds=1.0, rate=RATE):
    return (0.5 * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def clicks(times_s, seconds):
    """Decaying bursts of noise over a faint hiss."""
    noise, clock_s = (
        np.random.default_rng(0).standard_normal(round(seconds * RATE)),
        np.arange(round(seconds * RATE)) / RATE,
    )
    envelope = sum(np.exp(-np.abs(clock_s - time_s) / 0.03) * (clock_s >= time_s) for time_s in times_s)
    return (noise * (1e-3 + 0.2 * envelope)).astype(np.float32)


def pitch_hz(waveform):
    return np.abs(np.fft.rfft(waveform)).argmax() * RATE / len(waveform)


def rms(waveform):
    return float(np.sqrt(np.square(waveform).mean()))


def tags(path):
    with av.open(str(path)) as container:
        return {name.lower(): text for name, text in container.metadata.items()}
