"""Sound for an ordinary video, with no link in between."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from pathlib import Path

import numpy as np

from ..common.errors import SemlinkError
from ..common.output_rule import OutputRule
from ..engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ..engines.parts.sound import SAMPLE_RATE_HZ, SOUND
from .detection.detector import open_detector
from .inputs.video import timed_pictures
from .outputs.video import VIDEO_FORMATS, dub
from .sound.generation.generator import WindowGenerator
from .sound.generation.joining import Joiner, Sound
from .sound.generation.windows import Window, WindowPlanner
from .sound.settings import SoundSettings
from .sound.spectra import Floats
from .sound.text.captions import Captioner, ObjectCaptioner
from .sound.text.model_captions import ModelSource, open_captioner
from .sound.text.prompts import fitted_prompt
from .sound.video import LONGEST_GAP_S, VideoFeatures
from .values.frames import Box, Image, check_fps, check_picture

TimedPictures = Iterable[tuple[Image, float, float]]
"""Each with its start and its end, in seconds after the first."""

_DETECTION_INTERVAL_S = 0.5
_REPORTED_CAPTIONS = 20


class Foley(AbstractContextManager["Foley"]):
    """Generates soundtracks. Use it from one thread at a time. With no prompt, the video is captioned.

    `captioner` is a function, or the hub name or folder of a video language model.
    """

    def __init__(
        self,
        settings: SoundSettings | None = None,
        *,
        captioner: Captioner | ModelSource | None = None,
        bundle: str | os.PathLike[str] | None = None,
        backend: str | Backend = DEFAULT_BACKEND,
        precision: str = "auto",
    ) -> None:
        self._backend = open_backend(backend, bundle, precision, SOUND)
        self._generator = WindowGenerator(self._backend, settings or SoundSettings())
        self._encoder = self._backend.runner(self._backend.bundle.stages("transmitter")["video_encoder"])
        self._captioner = None if captioner is None else open_captioner(captioner, self._generator.preset, wait=True)
        self._prompt, self._open = "", ExitStack()
        self._texts: deque[str] = deque(maxlen=_REPORTED_CAPTIONS)
        self._samples, self._generation_s, self._peak = 0, 0.0, 0.0
        self._engine_before_s = self._engine_s()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back any GPU memory now."""
        for runner in (self._encoder, *self._generator.runners.values()):
            runner.close()
        self._open.close()

    def generate(self, pictures: Iterable[Image], fps: float, prompt: str | None = None) -> Floats:
        """Return the sound, mono at 16 kHz, of uint8 RGB pictures [height, width, 3] that play at `fps`."""
        check_fps(fps)
        timed = ((check_picture(picture), index / fps, (index + 1) / fps) for index, picture in enumerate(pictures))
        return np.concatenate([sound.samples for sound in self.soundtrack(timed, prompt)])

    def write(
        self,
        video: str | os.PathLike[str],
        out: str | os.PathLike[str],
        prompt: str | None = None,
        *,
        overwrite: bool = False,
        on_sound: Callable[[Sound], None] = lambda sound: None,
    ) -> None:
        """Write the sound of a video file to a `.wav`, or with its pictures to an `.mp4`, `.mov` or `.mkv`.

        Without `overwrite`, it replaces only what semlink made from a file and nobody has edited.
        """
        video, out = Path(video), Path(out)
        if not video.is_file():
            raise SemlinkError(f"There is no video file at {video}.")
        if out.is_dir() or out.suffix.lower() not in (".wav", *VIDEO_FORMATS):
            raise SemlinkError(f"Cannot write to {out}. Give a file: .wav, {', '.join(VIDEO_FORMATS)}.")
        if out.exists() and out.samefile(video):
            raise SemlinkError(f"{out} is the video itself, whose own sound would be lost. Choose another name.")

        def stretches() -> Iterator[tuple[Floats, float]]:
            for sound in self.soundtrack(timed_pictures(video), prompt):
                on_sound(sound)
                yield sound.samples, sound.time_s

        with OutputRule(overwrite=overwrite, inputs=[video]).file(out) as place:
            dub(video, stretches(), place)

    def report(self) -> dict[str, object]:
        """The figures of the latest soundtrack, as the command's `--json` gives them."""
        unknown, asked = self._generator.known.unknown, (self._prompt, self._generator.negative_prompt)
        return {
            **self._generator.provenance(),
            "prompts": list(self._texts),
            "unknown_prompts": {prompt: unknown[prompt] for prompt in asked if prompt in unknown},
            "seconds": self._samples / SAMPLE_RATE_HZ,
            "generation_s": round(self._generation_s, 3),
            "engine_s": round(self._engine_s() - self._engine_before_s, 3),
            "peak": round(self._peak, 4),
        }

    def soundtrack(self, pictures: TimedPictures, prompt: str | None = None) -> Iterator[Sound]:
        self._texts.clear()
        self._samples, self._generation_s, self._peak = 0, 0.0, 0.0
        self._engine_before_s = self._engine_s()
        joiner = Joiner(self._generator)
        self._prompt = fitted_prompt(prompt, self._generator.preset)
        self._generator.known.check(self._prompt)
        for window in self._windows(pictures, self._prompt):
            began_s = time.perf_counter()
            sound = joiner.sound(window)
            self._generation_s += time.perf_counter() - began_s
            self._samples += len(sound.samples)
            self._peak = max(self._peak, float(np.abs(sound.samples).max()))
            yield sound

    def _engine_s(self) -> float:
        return sum(runner.busy_s for runner in self._generator.runners.values())

    def _windows(self, pictures: TimedPictures, prompt: str) -> Iterator[Window]:
        preset = self._generator.preset
        features = VideoFeatures(preset, self._encoder, live=False)
        planner = WindowPlanner(preset, self._generator.settings.window_steps(preset))
        captioner = None if prompt or not preset.has_text else self._captioner or ObjectCaptioner()
        frames, last, captioned_s = 0, None, -np.inf
        for last in _held_to_their_end(pictures):
            picture, time_s = last
            if captioner and time_s - captioned_s >= _DETECTION_INTERVAL_S:
                prompt, captioned_s = fitted_prompt(captioner(picture, time_s, self._detect(picture)), preset), time_s
            if prompt and prompt not in self._texts:
                self._texts.append(prompt)
            planner.add(frames, new := features.push(picture, time_s), prompt)
            frames += len(new)
            # One frame more shows that the video goes on past the window.
            yield from planner.due(frames - 1)
        if last is None:
            raise SemlinkError("The video has no pictures.")
        planner.add(frames, features.finish(), prompt)
        yield from planner.rest(max(1, round(last[1] * SAMPLE_RATE_HZ)))

    @cached_property
    def _detect(self) -> Callable[[Image], Sequence[Box]]:
        """The bundle's detector, or the shipped one if it has none."""
        detector = open_detector(backend=self._backend)
        self._open.callback(detector.close)
        return detector


def _held_to_their_end(pictures: TimedPictures) -> Iterator[tuple[Image, float]]:
    """Each picture at its start, and the last once more at its end."""
    last = None
    for picture, start_s, end_s in pictures:
        if max(end_s - start_s, start_s - last[1] if last else 0) > LONGEST_GAP_S:
            raise SemlinkError(
                f"A picture at {start_s:.0f} s stands for over {LONGEST_GAP_S:.0f} s. The video's times are damaged."
            )
        yield picture, start_s
        last = picture, end_s
    if last:
        yield last
