"""Cutting a soundtrack of any length into overlapping windows. It counts whole samples, so nothing drifts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ....engines.parts.sound import SAMPLE_RATE_HZ, SoundPreset
from ..spectra import Floats


@dataclass(frozen=True, eq=False)
class Window:
    first_step: int
    kept: range
    """The samples of the soundtrack that it gives. Those before repeat the last window's; those after look ahead."""
    video: Floats | None
    """None where nothing is known of the video, which makes silence."""
    prompts: Sequence[str]
    is_last: bool


class WindowPlanner:
    def __init__(self, preset: SoundPreset, window_steps: int) -> None:
        self._preset, self._steps = preset, window_steps
        self._past_steps, self._ahead_steps = max(3, window_steps // 8), max(2, window_steps // 16)
        self._done_steps = 0
        self._known: dict[int, tuple[Floats, str | None]] = {}

    def add(self, first_frame: int, features: Floats, prompt: str | None) -> None:
        """A prompt of None is not known, and the one before or after it stands in."""
        oldest = self._frames(self._first_step(), self._steps).start
        self._known |= {frame: (row, prompt) for frame, row in enumerate(features, first_frame) if frame >= oldest}

    def due(self, settled_frames: int) -> Iterator[Window]:
        """The windows that lie within the first so many frames, all of which have been added or never will be."""
        while self._frames(self._first_step(), self._steps).stop <= settled_frames:
            yield self._whole_window()

    def rest(self, samples: int) -> Iterator[Window]:
        """The windows that bring the soundtrack to this length. The last is no longer than it need be."""
        step_samples = self._preset.step_samples
        while self._done_steps * step_samples < samples:
            left_steps = math.ceil(samples / step_samples) - self._first_step()
            if left_steps > self._steps:
                yield self._whole_window()
            else:
                yield self._window(max(self._preset.window_steps[0], 8 * math.ceil(left_steps / 8)), samples, True)

    def _first_step(self) -> int:
        return max(0, self._done_steps - self._past_steps)

    def _frames(self, first_step: int, steps: int) -> range:
        first = round(first_step * self._preset.step_samples * self._preset.video_fps / SAMPLE_RATE_HZ)
        return range(first, first + self._preset.window_lengths(steps)["video_frames"])

    def _whole_window(self) -> Window:
        end_step = self._first_step() + self._steps - self._ahead_steps
        return self._window(self._steps, end_step * self._preset.step_samples, False)

    def _window(self, steps: int, end_sample: int, is_last: bool) -> Window:
        first_step, kept = self._first_step(), range(self._done_steps * self._preset.step_samples, end_sample)
        frames = self._frames(first_step, steps)
        video, prompts = None, []
        if known := [self._known[frame] for frame in frames if frame in self._known]:
            # A missing frame gets the window's usual features. Those of its neighbour might repeat a blow.
            usual = np.median([row for row, _ in known], 0)
            usual = usual / max(float(np.linalg.norm(usual)), 1e-6)
            prompt, rows = next((text for _, text in known if text is not None), ""), []
            for frame in frames:
                row, text = self._known.get(frame, (usual, None))
                prompt = prompt if text is None else text
                rows.append(row)
                prompts.append(prompt)
            video = np.array(rows, np.float32)
        self._done_steps = math.ceil(end_sample / self._preset.step_samples)
        oldest = self._frames(self._first_step(), steps).start
        self._known = {frame: entry for frame, entry in self._known.items() if frame >= oldest}
        return Window(first_step, kept, video, prompts, is_last)
