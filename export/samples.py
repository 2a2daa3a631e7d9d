"""Small, seeded inputs for every stage, with PyTorch's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..engines.parts.link import Preset
from ..engines.parts.sound import MEL_BANDS, PROMPT_TOKENS, Schedule, SoundPreset
from ..engines.runner import Runner

_STEP = 40.0
_DISPARITY_PX = 6
_TIMES = 400, 600, 750, 850, 900, 950, 980
_SIGNAL = 0.8
_SUREST = 0.47


def sample_tensors(
    preset: Preset, runners: Mapping[str, Runner], pairs: int, width: int, height: int
) -> dict[str, NDArray[Any]]:
    """Run a synthetic scene through the stages in turn."""
    generator, lengths = np.random.default_rng(0), preset.axis_lengths(pairs, width, height)
    rows, columns = lengths["pixel_rows"], lengths["pixel_columns"]
    scenes = [_scene(generator, columns + _DISPARITY_PX, rows) for _ in range(pairs)]
    views = np.stack([scene[:, shift : shift + columns] for scene in scenes for shift in (0, _DISPARITY_PX)])
    key_pixels = np.zeros((*views.shape[:3], 1), np.uint8)
    key_pixels[:, 16:48, 8:40] = 1
    tensors: dict[str, NDArray[Any]] = {"views": views}
    if any("key_pixels" in stage.input_names for stage in preset.stages.values()):
        tensors["key_pixels"] = key_pixels
    else:
        key_mask = key_pixels[:, ::8, ::8].astype(np.float32)
        steps = _STEP / (1 + key_mask)
        tensors |= {"key_mask": key_mask, "steps": steps, "step": np.full((2 * pairs, 1, 1, 1), _STEP, np.float32)}
        tensors |= _concealer_inputs(generator, views)
    for name in preset.stages:
        tensors |= runners[name](tensors)
        if name == "analysis":
            counts = np.count_nonzero(np.abs(tensors["latents"][..., 3:]) > 0.66 * steps, 3, keepdims=True)
            tensors["block_info"] = np.concatenate([steps, counts, key_mask], 3, dtype=np.float32)
    return tensors


def _concealer_inputs(generator: np.random.Generator, views: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
    """Holes in a chequer, and guesses that are a little out of place."""
    colours = views[:, ::4, ::4]
    chequer = (np.indices(colours.shape[1:3]) // 6).sum(0) % 2
    inputs = {
        "known": np.broadcast_to(chequer[..., None], (*colours.shape[:3], 1)),
        "guesses": np.concatenate([colours, np.roll(colours, 1, 1), np.roll(colours, 1, 2)], 3),
        "trust": generator.uniform(0.002, 0.02, colours.shape),
    }
    return {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in inputs.items()}


def radio_sample_tensors(runners: Mapping[str, Runner], batch: int, width: int, height: int) -> dict[str, NDArray[Any]]:
    """For either preset's channel codec: synthetic scenes, and latents of which the first travel best."""
    generator, blocks = np.random.default_rng(0), (batch, height // 8, width // 8)
    views = np.stack([_scene(generator, width, height) for _ in range(batch)])
    cells = views.reshape(batch, height // 4, 4, width // 4, 4, 3).swapaxes(2, 3)
    quality = (generator.uniform(0.5, 1, (*blocks, 1)) - np.arange(64) / 48).clip(0, 1)
    latents = generator.laplace(0, 0.6, quality.shape) * (quality > 0)
    floats = {
        "whitened": latents,
        "strengths": quality,
        "estimates": latents * quality,
        "trust": quality,
        "thumbnails": cells.mean((3, 4)),
        "block_errors": generator.uniform((4, 0.2, 10), (12, 0.6, 50), (*blocks, 3)),
    }
    tensors: dict[str, NDArray[Any]] = {name: tensor.astype(np.float32) for name, tensor in floats.items()}
    tensors |= {"plane": views, "cells": cells.reshape(*cells.shape[:3], -1)}
    for runner in runners.values():
        tensors |= runner(tensors)
    return {
        name: tensors[name] for each in runners.values() for name in each.stage.input_names + each.stage.output_names
    }


def scene_tensors(runners: Mapping[str, Runner], **shapes: tuple[int, int, int]) -> dict[str, NDArray[Any]]:
    """Run the stages in turn on synthetic pictures. Each input is named with its batch, width and height."""
    generator, tensors = np.random.default_rng(0), {}
    for name, (batch, width, height) in shapes.items():
        tensors[name] = np.stack([_scene(generator, width, height) for _ in range(batch)])
    for runner in runners.values():
        tensors |= runner(tensors)
    return tensors


def sound_sample_tensors(
    preset: SoundPreset, runners: Mapping[str, Runner], words: Sequence[int], batch: int, steps: int
) -> dict[str, NDArray[Any]]:
    """Run a moving square, some knocks and a prompt of the tokens `words` through the stages in turn."""
    generator, lengths = np.random.default_rng(0), preset.window_lengths(steps, batch)
    clean = runners["mel_encoder"]({"mel": _knocks(generator, batch, lengths["mel_frames"])})["encoded_latents"]
    token_mask = np.arange(PROMPT_TOKENS) < len(words) - np.arange(batch)[:, None]
    tensors: dict[str, NDArray[Any]] = {
        "frames": np.stack([_clip(generator, lengths["video_frames"], *preset.frame_shape) for _ in range(batch)]),
        "tokens": np.resize(np.array(words, np.int32), PROMPT_TOKENS) * token_mask,
        "token_mask": token_mask.astype(np.float32),
        "waveform": generator.standard_normal((batch, lengths["samples"]), np.float32),
        "signal_level": _SIGNAL ** np.arange(1, batch + 1, dtype=np.float32),
    }
    noise = generator.standard_normal(clean.shape, np.float32)
    for time in _TIMES:
        signal, spread = map(np.float32, Schedule(preset.schedule).levels(time))
        tensors["latents"], tensors["time"] = signal * clean + spread * noise, time + np.arange(batch, dtype=np.float32)
        for name in preset.stages:
            tensors |= runners[name](tensors)
        # A classifier that is sure gives 0 or 1, as a broken one may. More noise makes it doubt.
        if "aligned" not in tensors or abs(tensors["aligned"][0] - 0.5) < _SUREST:
            break
    return tensors


def _knocks(generator: np.random.Generator, batch: int, frames: int) -> NDArray[np.float32]:
    """A mel spectrogram: bursts that die away, over a floor that falls with pitch."""
    since_knock = (np.arange(frames) + generator.integers(24, size=(batch, 1))) % 24
    mel = 0.45 + 0.25 * np.exp(-since_knock / 6)[..., None] - 0.2 * np.linspace(0, 1, MEL_BANDS)
    return (mel + generator.normal(0, 0.03, mel.shape)).astype(np.float32)


def _clip(generator: np.random.Generator, frames: int, rows: int, columns: int) -> NDArray[np.uint8]:
    """A square that bounces before a still scene, which compresses to little."""
    clip, side = np.repeat(_scene(generator, columns, rows)[None] & 0xF0, frames, 0), rows // 4
    for number, frame in enumerate(clip):
        top, left = int(abs(np.cos(number / 3)) * (rows - side)), 3 * number % (columns - side)
        frame[top : top + side, left : left + side] = (230, 200, 60)
    return clip


def _scene(generator: np.random.Generator, width: int, height: int) -> NDArray[np.uint8]:
    """Overlapping dull rectangles and some grain: edges and flat areas, as in a photograph."""
    scene = np.full((height, width, 3), 110.0)
    for _ in range(width * height // 100):
        x, y, across, down = generator.integers((-8, -8, 4, 4), (width, height, 24, 24))
        scene[max(0, y) : max(0, y + down), max(0, x) : max(0, x + across)] = generator.normal(
            generator.uniform(30, 200), 8, 3
        )
    grainy = cv2.GaussianBlur(scene, (3, 3), 0.7) + generator.normal(0, 3, scene.shape)
    return np.clip(grainy, 0, 255).astype(np.uint8)
