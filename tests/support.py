"""Pictures, folders and commands that tests in several folders need."""

import io
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stdout
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import skimage.data
import typer
from semlink.cli.main import app, main
from semlink.runtime import StereoPair

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
KITTI = DATA / "kitti"
SEMLINK = str(Path(sys.executable).with_name("semlink"))
needs_data = pytest.mark.skipif(not KITTI.is_dir(), reason="needs KITTI frames in ../shared/data")

_motorcycle = cache(skimage.data.stereo_motorcycle)
_command = cache(lambda: typer.main.get_command(app))


def stereo_pair(width=160, height=96, number=0):
    """A window on a real pair. It moves with `number`, so that no two frames are alike."""
    views = [view[150:, 200 + 9 * number :] for view in _motorcycle()[:2]]
    if height > views[0].shape[0] or width > views[0].shape[1]:
        views = [cv2.resize(view, (width, height)) for view in views]
    return StereoPair(*(np.ascontiguousarray(view[:height, :width]) for view in views), number / 10)


def stereo_pairs(count, width=160, height=96):
    return [stereo_pair(width, height, number) for number in range(count)]


def write_folder(folder, pairs, names=("left", "right")):
    for number, pair in enumerate(pairs):
        for name, view in zip(names, (pair.left, pair.right), strict=True):
            (folder / name).mkdir(parents=True, exist_ok=True)
            PIL.Image.fromarray(view).save(folder / name / f"{number:06d}.png", compress_level=0)
    return folder


def label_line(kind, x0, y0, x1, y1, truncation=0.0):
    return f"{kind} {truncation} 0 -1.5 {x0} {y0} {x1} {y1} 1.5 1.6 3.9 1.0 1.7 20.0 -1.5\n"


def write_labels(folder, frames, text):
    (folder / "label_2").mkdir()
    for number in range(frames):
        (folder / "label_2" / f"{number:06d}.txt").write_text(text)
    return folder


def pushed(receiver, packets):
    return [frame for packet in packets for frame in receiver.push(packet)]


def wait_until(condition):
    """The limit only ends a test that would hang."""
    deadline_s = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def skip_without(package):
    """Without importing it: two builds of TensorRT cannot share a process."""
    if not find_spec(package):
        pytest.skip(f"needs {package}")


def pip(python, *arguments, cwd=None):
    subprocess.run([python, "-m", "pip", "-q", *arguments], cwd=cwd, check=True)


def semlink(*arguments, program=None, cwd="."):
    """Run a command in this process, which spares its imports. With a `program`, it has a process of its own."""
    command = [program or "semlink", *map(str, arguments)]
    if program:
        return subprocess.run(command, capture_output=True, text=True, timeout=600, cwd=cwd)
    status = 0
    with pytest.MonkeyPatch.context() as patch, _captured("stdout", 1) as out, _captured("stderr", 2) as errors:
        patch.chdir(cwd)
        patch.setattr(sys, "argv", command)
        patch.setattr(logging.getLogger("semlink"), "handlers", [])
        try:
            main()
        except SystemExit as ended:
            status = ended.code or 0
    return subprocess.CompletedProcess(command, status, out.getvalue(), errors.getvalue())


@contextmanager
def _captured(stream, descriptor):
    """At the descriptor too, so that whatever FFmpeg or ONNX Runtime prints is seen, as a user would see it."""
    text, before = io.StringIO(), os.dup(descriptor)
    with tempfile.TemporaryFile("w+", buffering=1) as file, pytest.MonkeyPatch.context() as patch:
        os.dup2(file.fileno(), descriptor)
        patch.setattr(sys, stream, file)
        try:
            yield text
        finally:
            os.dup2(before, descriptor)
            os.close(before)
            file.seek(0)
            text.write(file.read())


def semlink_json(*arguments, **options):
    done = semlink(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def semlink_here(*arguments):
    """Like `semlink_json`, but a failure is raised, and not printed."""
    with redirect_stdout(io.StringIO()) as printed:
        assert not _command()([*map(str, arguments), "--json"], standalone_mode=False)
    return json.loads(printed.getvalue())


def refusal(*arguments, **options):
    """Return the one line with which the command fails."""
    done = semlink(*arguments, **options)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    (line,) = done.stderr.splitlines()
    assert line.startswith("Error: ")
    return line


def built_with_rtx(bundle, precision, *options, part="link"):
    """Return the stages for which the real builder wrote a TensorRT plan."""
    skip_without("tensorrt_rtx")
    built = semlink_here("build", bundle, "--part", part, "--target", "rtx", "--precision", precision, *options)
    stages = built.get(part, built)["stages"]
    return [name for name, stage in stages.items() if Path(stage["engine"]).read_bytes()[1:4] == b"trt"]
