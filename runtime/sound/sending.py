"""The transmitter's part in sound: video features and text, as packet bodies."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from ...engines.backend import Backend
from ...engines.parts.sound import SoundPreset
from ..values.frames import Box, Image
from ..wire.packets import MAX_CUE_BYTES, SoundCues, sent_bytes
from .spectra import Floats
from .text.captions import Captioner
from .text.model_captions import ModelSource, open_captioner
from .text.prompts import PROMPT_MARK, fitted_prompt
from .video import VideoFeatures

_LONGEST_BRIDGED_S = 2.0
"""A longer gap between pictures gets no features, since one frame would have to carry them all."""
_EARLY_TEXT_S = 0.128
"""Half of a packet's features, so that a text changes at the nearest packet."""
_TEXT_BYTES_PER_S, _TEXT_REPEAT_S = 200, 1.0
"""The text goes out again and again for a receiver that joins late, but never faster than this."""


class SoundSender:
    def __init__(self, backend: Backend, prompt: str | None, captioner: Captioner | ModelSource) -> None:
        self._preset, self._features_id = backend.bundle.layout_as(SoundPreset), backend.bundle.stream_weights_id or 0
        self.encoder = backend.runner(backend.bundle.stages("transmitter")["video_encoder"])
        self._prompt = fitted_prompt(prompt, self._preset)
        self._captioner = open_captioner(captioner, self._preset, wait=False)
        self._text, self._text_number, self._text_sent_s = "", 0, -math.inf
        self._wanted: deque[tuple[float, str]] = deque()
        """Each text with the time from which it holds. Features leave later than their frames come."""
        self._features: VideoFeatures | None = None
        self._start_s = self._last_s = self._covered_s = 0.0
        self._sent_frames = self._bytes = 0

    def set_prompt(self, prompt: str | None) -> None:
        self._prompt = fitted_prompt(prompt, self._preset)

    @property
    def most_closing_bytes(self) -> int:
        """What `finish` may send, less any text."""
        frames = self._preset.video_chunk_frames + self._preset.video_margin_frames - 1
        width = self._preset.feature_width
        return sent_bytes([SoundCues(0, 0, 0, None, width, bytes(frames * width))])

    def push(self, picture: Image, time_s: float, boxes: Sequence[Box]) -> list[SoundCues]:
        closing = []
        if self._features is None or not 0 <= time_s - self._last_s <= _LONGEST_BRIDGED_S:
            # The clock has started, started again, or jumped.
            closing = self.finish() if time_s > self._last_s else []
            self._features = VideoFeatures(self._preset, self.encoder)
            self._start_s, self._sent_frames, self._text_sent_s = time_s, 0, -math.inf
            self._wanted.clear()
        self._last_s = time_s
        text = prompt + PROMPT_MARK if (prompt := self._prompt) else ""
        if self._preset.has_text and not text:
            text = fitted_prompt(self._captioner(picture, time_s, boxes), self._preset)
        if not self._wanted or text != self._wanted[-1][1]:
            self._wanted.append((time_s, text))
        return closing + self._bodies(self._features.push(picture, time_s - self._start_s))

    def finish(self) -> list[SoundCues]:
        """The last frames' features, which were waiting for later frames."""
        features, self._features = self._features, None
        return self._bodies(features.finish()) if features else []

    def report(self) -> dict[str, object]:
        rate = round(8e-3 * self._bytes / self._covered_s, 2) if self._covered_s else None
        return {"prompt": self._text.removesuffix(PROMPT_MARK), "bytes": self._bytes, "kbit_per_s": rate}

    def _bodies(self, features: Floats) -> list[SoundCues]:
        bodies: list[SoundCues] = []
        self._covered_s += len(features) / self._preset.video_fps
        while len(features):
            first_s = self._start_s + self._sent_frames / self._preset.video_fps
            while len(self._wanted) > 1 and self._wanted[1][0] <= first_s + _EARLY_TEXT_S:
                self._wanted.popleft()
            wanted = self._wanted[0][1]
            wait_s = max(len(self._text.encode()) / _TEXT_BYTES_PER_S, _TEXT_REPEAT_S if wanted == self._text else 0)
            text = None
            if first_s - self._text_sent_s >= wait_s:
                self._text_number = (self._text_number + (wanted != self._text)) % 2**16
                text = self._text = wanted
                self._text_sent_s = first_s
            time_us = round(1e6 * first_s)
            count, rows = cue_rows(features, text)
            bodies.append(SoundCues(self._features_id, time_us, self._text_number, text, features.shape[1], rows))
            features, self._sent_frames = features[count:], self._sent_frames + count
        self._bytes += sent_bytes(bodies)
        return bodies


def cue_rows(features: Floats, text: str | None) -> tuple[int, bytes]:
    """As many frames as fit in a packet beside the text, and their bytes. Having unit length, they need no scale."""
    rows = features[: (MAX_CUE_BYTES - len((text or "").encode())) // features.shape[1]]
    scaled = np.rint(127 * rows / np.maximum(np.abs(rows).max(1, keepdims=True), 1e-9))
    return len(rows), scaled.astype(np.int8).tobytes()
