"""Reading a detector's ONNX file. Whatever its family, it becomes a graph with the tensors of `imported_stage`."""

import ast
import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from ...common.errors import SemlinkError
from ..backends.cpu.backend import cpu_session, session_options
from ..lint import NEWEST_OPSET
from ..parts.detector import STAGE, DetectorManifest, Imported, imported_stage
from ..runner import Tensors
from ..stages import TensorSpec
from ..surgery import declared, opset_of, rename
from .families import Pixels, Trial, decode
from .graphs import PREFIX, Nodes, surrounded, theirs, tidy

_USUAL_SIDE_PX, _LARGEST_SIDE_PX = 640, 1920
_USUAL_VIEW = (1280, 720)
_OLDEST_OPSET = 10
_STIRRED_SCORE, _STIRRED_GAIN = 0.05, 10
_WILD_SCORE = 0.999
"""No working detector is this sure of anything in the test picture. One whose input is far too large is."""
_log = logging.getLogger(__name__)


def read_file(path: Path, view_size: tuple[int, int] | None = None) -> tuple[DetectorManifest, bytes, Tensors]:
    """Return its manifest, its graph, and its inputs and outputs for a test picture."""
    if path.suffix.lower() in (".pt", ".pth", ".engine"):
        raise SemlinkError(f"{path} is not an ONNX file. Make one with `yolo export model=FILE.pt format=onnx`.")
    with refusing(path):
        # From bytes, so that a graph cannot name other files to read.
        model = onnx.load_from_string(path.read_bytes())
        tidy(model)
        model = _in_a_known_opset(model)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if (task := metadata.get("task", "detect")) not in ("detect", "segment", "pose"):
            raise ValueError(f"its task is {task!r}, which gives no upright boxes")
        config, processor = (_settings_beside(path, name) for name in ("config.json", "preprocessor_config.json"))
        picture = _Picture(model, metadata, processor, view_size)
        outputs = picture.run(Pixels(""), Nodes(""), model.graph.output)
        names = _names(config.get("id2label") if config and "logits" in outputs else _literal(metadata, "names"))
        trial = Trial(model.graph, metadata, names, picture.width, picture.height, outputs, processor)
        decoded = decode(trial, after := Nodes("decoding"))
        for name, source in (("boxes", decoded.boxes), ("scores", decoded.scores)):
            after("Identity", source, output=name)
        unsized = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("boxes", "scores")]
        pixels, outputs = _seeing(path, decoded.pixels, lambda each: picture.run(each, after, unsized))
    rows = outputs["boxes"].shape[1]
    imported = Imported(width=picture.width, height=picture.height, rows=rows, fit=pixels.fit, sorts_rows=trial.selects)
    stage = imported_stage(imported, len(decoded.classes))
    graph = surrounded(model, picture.nodes(pixels), after, declared(stage.inputs), declared(stage.outputs))
    manifest = DetectorManifest(
        weights_id="0" * 8,
        user_stages=[STAGE],
        standalone=True,
        sides=["transmitter"],
        classes=decoded.classes,
        sure_score=decoded.sure_score,
        imported=imported,
    )
    return manifest, graph, {"images": picture.images, **outputs}


@contextmanager
def refusing(name: object) -> Iterator[None]:
    try:
        yield
    except (OSError, SemlinkError):
        raise
    except Exception as error:  # The errors of protobuf, ONNX and ONNX Runtime share no narrower base.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise SemlinkError(f"{name} is not a detector in ONNX that semlink reads: {cause}.") from error


def input_size(processor: Mapping[str, Any] | None, view_size: tuple[int, int] | None) -> tuple[int, int]:
    """For a network that takes any: the size that it was trained at, in the view's shape."""
    size = processor["size"] if processor else {}
    if "width" in size:
        return size["width"], size["height"]
    if not (processor or view_size):
        return _USUAL_SIDE_PX, _USUAL_SIDE_PX
    view = view_size or _USUAL_VIEW
    shortest, longest = (size.get(f"{edge}_edge") or _USUAL_SIDE_PX for edge in ("shortest", "longest"))
    # A transmitter cannot know the view yet, and is short of time.
    gain = min(shortest / min(view), max(shortest, longest) / max(view)) if view_size else shortest / max(view)
    width, height = (32 * math.ceil(side_px * gain / 32) for side_px in view)
    return width, height


class _Picture:
    """A graph's inputs: the picture, and any that only describe it. Making one renames the graph's tensors."""

    def __init__(
        self,
        model: onnx.ModelProto,
        metadata: Mapping[str, str],
        processor: Mapping[str, Any] | None,
        view_size: tuple[int, int] | None,
    ) -> None:
        types = {value.name: value.type.tensor_type for value in model.graph.input}
        shapes = {name: [axis.dim_value for axis in each.shape.dim] for name, each in types.items()}
        pictures = [name for name in types if name not in ("orig_target_sizes", "pixel_mask")]
        shape = shapes[pictures[0]] if len(pictures) == 1 else []
        self._is_plain = bool(shape) and types[pictures[0]].elem_type == TensorProto.UINT8
        shape = [*shape[:1], *shape[3:], *shape[1:3]] if self._is_plain else shape
        if len(shape) != 4 or shape[0] > 1 or shape[1] not in (0, 3):
            taken = ", ".join(f"{name} {[length or 'any' for length in each]}" for name, each in shapes.items())
            raise ValueError(
                "it must take one picture, as floats [1, 3, height, width] or uint8 [1, height, width, 3], "
                f"and takes {taken}"
            )
        noted = _literal(metadata, "imgsz")
        usual = np.broadcast_to(noted, 2).tolist() if noted else input_size(processor, view_size)[::-1]
        self.height, self.width = (side or own for side, own in zip(shape[2:], usual, strict=True))
        if max(self.height, self.width) > _LARGEST_SIDE_PX:
            raise ValueError(f"its input is {self.width}x{self.height}, and the limit is {_LARGEST_SIDE_PX} a side")
        self._name, self.images = pictures[0], _test_picture(self.width, self.height)[None]
        mask = [fixed or own for fixed, own in zip(shapes.get("pixel_mask", ()), self.images.shape, strict=False)]
        known = {"orig_target_sizes": np.array([[self.width, self.height]]), "pixel_mask": np.ones(mask)}
        self._others = {
            name: known[name].astype(helper.tensor_dtype_to_np_dtype(types[name].elem_type))
            for name in types.keys() & known.keys()
        }
        # A graph that takes our very tensor is given its name.
        self._model, ours = model, {self._name: "images"} if self._is_plain else {}
        rename(model.graph, lambda name: ours.get(name) or theirs(name))

    def run(self, pixels: Pixels, after: Nodes, outputs: Sequence[onnx.ValueInfoProto]) -> Tensors:
        """On the test picture."""
        options, inputs = session_options(), declared([TensorSpec("images", self.images.shape, "uint8")])
        options.log_severity_level = 4
        session = cpu_session(surrounded(self._model, self.nodes(pixels), after, inputs, outputs), options)
        names = (value.name.removeprefix(PREFIX) for value in outputs)
        return dict(zip(names, session.run(None, {"images": self.images}), strict=True))

    def nodes(self, pixels: Pixels) -> Nodes:
        """They make the graph's inputs from `images`."""
        nodes = Nodes("preparing")
        for name, tensor in sorted(self._others.items()):
            nodes("Cast", tensor, output=theirs(name), to=helper.np_dtype_to_tensor_dtype(tensor.dtype))
        if self._is_plain:
            return nodes
        picture = nodes("Cast", "images", to=TensorProto.FLOAT)
        if any(pixels.mean):
            picture = nodes("Sub", picture, np.array(pixels.mean, float))
        gains = 1 / np.array(pixels.spread, float)
        picture = nodes("Mul", picture, gains if np.ptp(gains) else gains[0])
        if pixels.is_bgr:
            picture = nodes("Gather", picture, np.array([2, 1, 0]), axis=3)
        nodes("Transpose", picture, output=theirs(self._name), perm=(0, 3, 1, 2))
        return nodes


def _test_picture(width: int, height: int) -> NDArray[np.uint8]:
    """Ellipses of every colour and size. They are no objects, but a detector that sees them is a little unsure."""
    generator, picture = np.random.default_rng(0), np.full((height, width, 3), 114, np.uint8)
    for share in np.linspace(1, 0.25, 60):
        middle = (generator.random(2) * (width, height)).astype(int).tolist()
        radii = (generator.uniform(0.02, 0.25, 2) * share * min(width, height)).astype(int).tolist()
        cv2.ellipse(
            picture, middle, radii, generator.uniform(0, 180), 0, 360, generator.integers(256, size=3).tolist(), -1
        )
    return picture


def _seeing(path: Path, ways: Sequence[Pixels], run: Callable[[Pixels], Tensors]) -> tuple[Pixels, Tensors]:
    """The usual way to give it a picture, unless that leaves it blind or wild, and another does not."""
    usual = run(ways[0])
    if not all(np.isfinite(each).all() for each in usual.values()) and not ways[1:]:
        raise ValueError("its outputs are not finite")
    best = float(np.nan_to_num(usual["scores"], nan=1).max(initial=0))
    for way in () if _STIRRED_SCORE <= best < _WILD_SCORE else ways[1:]:
        least = _STIRRED_SCORE if best >= _WILD_SCORE else max(_STIRRED_SCORE, _STIRRED_GAIN * best)
        if least <= (other := run(way))["scores"].max() < _WILD_SCORE:
            _log.warning("%s sees nothing in %s, so it is given %s.", path.name, ways[0].title, way.title)
            return way, other
    return ways[0], usual


def _in_a_known_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """A newer one that cannot be converted still runs in ONNX Runtime, and the lint keeps it from TensorRT."""
    if opset_of(model) < _OLDEST_OPSET:
        return onnx.version_converter.convert_version(model, _OLDEST_OPSET + 1)
    with suppress(RuntimeError, onnx.version_converter.ConvertError):
        return onnx.version_converter.convert_version(model, NEWEST_OPSET) if opset_of(model) > NEWEST_OPSET else model
    return model


def _settings_beside(path: Path, name: str) -> dict[str, Any] | None:
    """Only for Hugging Face's own layout, where the graph lies beside them or in `onnx`."""
    folder = path.parent.parent if path.parent.name == "onnx" else path.parent
    if not all((folder / each).is_file() for each in ("config.json", "preprocessor_config.json")):
        return None
    return dict(json.loads((folder / name).read_bytes()))


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    try:
        return ast.literal_eval(metadata.get(key, "None"))
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"the `{key}` in its metadata is not a Python list or dictionary") from error


def _names(names: Any) -> list[str | None] | None:
    """DETR marks the numbers that COCO leaves unused as "N/A"."""
    if names is None:
        return None
    if isinstance(names, dict) and sorted(map(str, names)) == sorted(map(str, range(len(names)))):
        names = [names[key] for key in sorted(names, key=int)]
    if not (names and isinstance(names, list | tuple)):
        raise ValueError("the names of its classes are neither a list nor numbered from 0")
    texts = ("".join(each if each.isprintable() else " " for each in str(name)).strip() for name in names)
    return [None if text == "N/A" else text or f"class {index}" for index, text in enumerate(texts)]
