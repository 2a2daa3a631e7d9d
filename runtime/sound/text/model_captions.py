"""Captions from a video language model, as in the paper. It is far slower than a frame, so it has its own thread."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
from PIL import Image as Pillow

from ....common.cores import background_worker
from ....common.errors import SemlinkError, needs_extra
from ....engines.parts.sound import SoundPreset
from ...values.frames import Box, Image
from .captions import Captioner

Describe = Callable[[Image], str]
ModelSource = str | os.PathLike[str]
"""A name on the Hugging Face hub, or a folder."""

_QUESTION = "Describe what is happening in one short sentence."
_LONGEST_SIDE_PX, _CAPTION_TOKENS = 512, 24
_log = logging.getLogger(__name__)


class ModelCaptioner:
    """A captioner that shows `model` one picture every `interval_s`, or less often if the model is still busy.

    `model` is a hub name, a folder, or any function from an RGB picture to text. A call returns the latest caption at
    once, which is empty at first. With `wait`, which is for files, it waits for the model instead.
    """

    def __init__(self, model: ModelSource | Describe, *, wait: bool = False, interval_s: float = 4.0) -> None:
        self._wait, self._interval_s = wait, interval_s
        self._worker = background_worker("captions")
        self._describe = model if callable(model) else self._worker.submit(_load, os.fspath(model)).result()
        self._answer: Future[str] | None = None
        self._caption, self._has_failed = "", False
        self._due_s = self._last_s = -math.inf

    def __call__(self, picture: Image, time_s: float, boxes: Sequence[Box]) -> str:
        if time_s <= self._last_s:  # Another video has begun.
            self._due_s = time_s
        self._last_s = time_s
        if self._answer and self._answer.done():
            self._collect(self._answer)
        if not self._answer and time_s >= self._due_s:
            # The caller may fill its array with the next picture.
            self._answer, self._due_s = self._worker.submit(self._describe, picture.copy()), time_s + self._interval_s
            if self._wait:
                self._collect(self._answer)
        return self._caption

    def _collect(self, answer: Future[str]) -> None:
        """A model that fails never stops a live stream."""
        self._answer = None
        if (error := answer.exception()) is None:
            self._caption, self._has_failed = answer.result(), False
        elif self._wait:
            raise SemlinkError(f"The captioner failed: {_cause(error)}") from error
        elif not self._has_failed:
            self._has_failed = True
            _log.warning("The captioner failed, so its last caption stays: %s", _cause(error))


def open_captioner(choice: Captioner | ModelSource, preset: SoundPreset, *, wait: bool) -> Captioner:
    if callable(choice):
        return choice
    if not preset.has_text:
        raise SemlinkError(f"The {preset.name} preset takes no text. Leave the captioner out.")
    return ModelCaptioner(choice, wait=wait)


def _load(source: str) -> Describe:
    """It runs no code from the model's repository and unpickles nothing. One trial shows that the model works."""
    with needs_extra("captioner", "A captioner model"):
        import transformers

        if not transformers.is_torch_available():
            raise ModuleNotFoundError(name="torch")

    model: Any
    processor: Any
    loading: dict[str, Any]

    def describe(picture: Image, tokens: int = _CAPTION_TOKENS) -> str:
        image = Pillow.fromarray(picture)
        image.thumbnail((_LONGEST_SIDE_PX, _LONGEST_SIDE_PX))
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": _QUESTION}]}]
        question = processor.apply_chat_template(chat, add_generation_prompt=True)
        inputs = processor(text=question, images=[image], return_tensors="pt")
        answer = model.generate(**inputs, max_new_tokens=tokens, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        return str(processor.decode(answer, skip_special_tokens=True)).strip().partition(". ")[0]

    try:
        # A configuration may name attention kernels to download, so the choice is not left to it.
        model, loading = transformers.AutoModelForImageTextToText.from_pretrained(  # type: ignore[misc]
            source,
            trust_remote_code=False,
            use_safetensors=True,
            attn_implementation="sdpa",
            dtype="float32",
            output_loading_info=True,
        )
        if loading["missing_keys"]:
            raise ValueError("Some of its weights are missing.")
        processor = transformers.AutoProcessor.from_pretrained(source, trust_remote_code=False)
        # SmolVLM would enlarge each picture and read it as up to 17 tiles.
        processor.image_processor.do_image_splitting = False
        describe(np.zeros((64, 64, 3), np.uint8), tokens=1)
    except Exception as error:  # Each kind of model fails in its own way.
        raise SemlinkError(
            f"Cannot caption with {source!r}. Give the hub name or folder of a vision language model that has "
            "safetensors weights and no code of its own, such as HuggingFaceTB/SmolVLM-256M-Instruct. "
            f"The cause: {_cause(error)}"
        ) from error
    return describe


def _cause(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
