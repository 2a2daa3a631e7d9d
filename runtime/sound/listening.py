"""The receiver's part in sound: from the cues in a stream to a soundtrack, in a thread of its own."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from ...common.cores import background_worker
from ...common.errors import SemlinkError
from ...engines.backend import Backend
from ...engines.parts.sound import SAMPLE_RATE_HZ, SoundPreset
from ..support.clock import OutputClock
from ..wire.packets import SoundCues
from .generation.generator import WindowGenerator
from .generation.joining import Joiner, Sound
from .generation.windows import Window, WindowPlanner
from .settings import SoundSettings
from .spectra import Floats
from .text.prompts import PROMPT_MARK
from .video import LONGEST_GAP_S

_BACKLOG_WINDOWS = 3
_PATIENCE_S = 0.3
"""How long past their time features are waited for."""
_REMEMBERED_TEXTS = 64
_log = logging.getLogger(__name__)


class SoundListener:
    """Tell it of every rebuilt frame, from one thread. Any one thread may take the sound."""

    def __init__(self, backend: Backend, settings: SoundSettings) -> None:
        self._preset, self._features_id = backend.bundle.layout_as(SoundPreset), backend.bundle.stream_weights_id or 0
        self.live = False
        """When generation falls behind, a live stream gets silence. Otherwise the caller waits."""
        self._worker = background_worker("sound")
        self._generator = self._worker.submit(WindowGenerator, backend, settings).result()
        self._window_steps = settings.window_steps(self._preset)
        self._pending: deque[Future[Sound]] = deque()
        self._clock = OutputClock()
        self._texts: dict[int, str] = {}
        self._used: set[SoundCues] = set()
        self._text, self._checked_prompt, self._has_cues = "", "", False
        self._made_s = self._skipped_s = self._busy_s = self._longest_delay_s = 0.0
        self._start_track(0.0)

    def saw(self, time_s: float, cues: Iterable[SoundCues]) -> None:
        """`cues` are the stream's latest, and may repeat earlier ones."""
        earlier_s, interval_s = self._clock.last_s, self._clock.interval_s
        now_s = self._clock.tick(time_s)
        if now_s - earlier_s > LONGEST_GAP_S:
            self._end_track(earlier_s + interval_s)
            self._start_track(now_s)
        self._take_in(cues)
        preset = self._preset
        lag_s = (preset.video_chunk_frames + preset.video_margin_frames) / preset.video_fps + _PATIENCE_S
        overdue_frames = int((now_s - self._start_s - lag_s) * preset.video_fps)
        shown_frames = int((now_s - self._start_s) * preset.video_fps)
        for window in self._planner.due(min(shown_frames, max(self._known_frames, overdue_frames))):
            self._submit(window, now_s)

    def finish(self, cues: Iterable[SoundCues]) -> None:
        """Bring the sound to the end of the last frame."""
        if self._clock.has_started:
            self._take_in(cues)
            self._end_track(self._clock.last_s + self._clock.interval_s)
            self._start_track(self._clock.last_s + self._clock.interval_s)
            if not self._has_cues:
                _log.warning("The stream carries no video features, so its sound is silence. Transmit with --sound.")

    def take(self, *, wait: bool = False) -> list[Sound]:
        ready = []
        while self._pending and (wait or self._pending[0].done()):
            ready.append(self._pending.popleft().result())
        return ready

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)
        for runner in self._generator.runners.values():
            runner.close()

    def report(self) -> dict[str, object]:
        return {
            **self._generator.provenance(),
            "prompt": self._text,
            "unknown_prompts": self._generator.known.unknown,
            "seconds": round(self._made_s, 3),
            "skipped_s": round(self._skipped_s, 3),
            "generation_s": round(self._busy_s, 3),
            "delay_s": round(self._longest_delay_s, 2) if self.live else None,
        }

    def _start_track(self, start_s: float) -> None:
        self._start_s, self._known_frames = start_s, 0
        self._planner, self._joiner = WindowPlanner(self._preset, self._window_steps), Joiner(self._generator, start_s)

    def _end_track(self, end_s: float) -> None:
        for window in self._planner.rest(round((end_s - self._start_s) * SAMPLE_RATE_HZ)):
            self._submit(window, self._clock.last_s)

    def _take_in(self, cues: Iterable[SoundCues]) -> None:
        latest = [each for each in cues if self._is_usable(each)]
        fresh, self._used = [each for each in latest if each not in self._used], set(latest)
        for each in fresh:
            if each.text is not None:
                text = each.text.removesuffix(PROMPT_MARK)
                self._texts = dict(list(self._texts.items())[-_REMEMBERED_TEXTS:]) | {each.text_number: text}
                if text not in (each.text, self._checked_prompt) and self._preset.has_text:
                    self._checked_prompt = text
                    self._worker.submit(self._generator.known.check, text)
        for each in sorted(fresh, key=lambda each: each.time_us):
            first_s = self._clock.output_s(each.time_us / 1e6)
            if abs(first_s - self._clock.last_s) <= 2 * LONGEST_GAP_S:
                self._text = self._texts.get(each.text_number, self._text) if self._preset.has_text else ""
                first, features = round((first_s - self._start_s) * self._preset.video_fps), cue_features(each)
                self._planner.add(first, features, self._text if each.text_number in self._texts else None)
                self._known_frames = max(self._known_frames, first + len(features))

    def _is_usable(self, cues: SoundCues) -> bool:
        """Other weights are an error at the start, but never stop a stream that is already playing."""
        if (cues.features_id, cues.width) == (self._features_id, self._preset.feature_width):
            self._has_cues = True
            return True
        if self._has_cues:
            return False
        raise SemlinkError(
            f"The stream's video features come from other sound weights ({cues.features_id:08x}) than this bundle's "
            f"({self._features_id:08x}). Give --bundle the transmitter's bundle, or leave out --sound."
        )

    def _submit(self, window: Window, now_s: float) -> None:
        unfinished = [future for future in self._pending.copy() if not future.done()]
        if len(unfinished) >= _BACKLOG_WINDOWS and window.video is not None:
            if self.live:
                window = replace(window, video=None)
                self._skipped_s += len(window.kept) / SAMPLE_RATE_HZ
            else:
                unfinished[0].result()
        self._pending.append(self._worker.submit(self._made, self._joiner.sound, window, now_s - time.monotonic()))

    def _made(self, make: Callable[[Window], Sound], window: Window, stream_less_wall_s: float) -> Sound:
        began_s = time.monotonic()
        sound = make(window)
        self._busy_s += time.monotonic() - began_s
        self._made_s += len(sound.samples) / SAMPLE_RATE_HZ
        self._longest_delay_s = max(self._longest_delay_s, stream_less_wall_s + time.monotonic() - sound.time_s)
        return sound


def cue_features(cues: SoundCues) -> Floats:
    rows = np.frombuffer(cues.rows, np.int8).reshape(-1, cues.width).astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
