"""`make gpu-report`: check and time semlink on whatever GPU this machine has. Run it in a checkout, with pytest."""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal
from xml.etree import ElementTree

import PIL.Image
import typer

from ..common.errors import SemlinkError
from ..common.files import staged
from ..engines.backend import open_backend
from ..engines.backends.tensorrt.backend import TensorRtBackend
from ..engines.doctor import hardware, package_versions
from . import SEMLINK
from .demo import motorcycle_clip

_CUDA_TESTS = "tests/engines/backends/tensorrt/test_cuda.py"
_CONTRACT_TESTS = "tests/engines/test_contract.py"
_VIDEO_PARTS = ("--part", "link", "--part", "detector", "--part", "predicted")
NOTHING_RAN = 3
_GPU_BACKENDS = ("tensorrt", "tensorrt-rtx", "torch-cuda", "onnxruntime-cuda", "onnxruntime-tensorrt")
_SHORTEST_STEP_S, _LEAVING_S = 3.0, 5.0
_MESSAGE_CHARACTERS = 2000


@dataclass(frozen=True)
class Step:
    name: str
    command: tuple[str, ...]
    limit_s: float
    skipped_because: str | None = None


def semlink(*arguments: object) -> tuple[str, ...]:
    return *SEMLINK, *map(str, arguments), "--json"


def _tests(file: str, marks: str, chosen: str = "") -> tuple[str, ...]:
    return sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", file, "-m", marks, "-k", chosen


def gpu_steps(lacks: Mapping[str, str], scratch: Path) -> Iterator[Step]:
    """The most telling first, since the last may find no time left. `lacks` is from `_what_is_lacking`."""

    def contract(backend: str, limit_s: float, chosen: str, needs: str) -> Step:
        return Step(f"contract: {backend}", _tests(_CONTRACT_TESTS, "gpu", chosen), limit_s, lacks.get(needs))

    no_torch = lacks.get("torch-cuda")
    yield Step("CUDA layer", _tests(_CUDA_TESTS, "gpu"), 45, lacks.get("GPU"))
    yield contract("torch-cuda", 120, "torch-cuda", "torch-cuda")
    yield contract("the TensorRT runner on PyTorch", 120, "torch-engines", "torch-cuda")
    yield _training(scratch, "cuda", no_torch)
    building = semlink("build", "--target", "server", "--precision", "fp16", "--size", "741x500", *_VIDEO_PARTS)
    yield Step("TensorRT's engines", building, 180, lacks.get("tensorrt"))
    present = [name for name in ("tensorrt", "torch-cuda", "onnxruntime-cuda") if name not in lacks]
    for backend in ("tensorrt", "torch-cuda", "onnxruntime-cuda"):
        yield _parity(scratch, backend, lacks.get(backend))
    peers = [] if no_torch else ["torch-cuda", "torch-cuda-fp32"]
    yield _bench(scratch, [*present, ""][0], peers, None if present else "No GPU backend runs here.")
    yield contract("onnxruntime-cuda", 120, "onnxruntime-cuda", "onnxruntime-cuda")
    yield contract("tensorrt", 300, "tensorrt and fp16 and not rtx and not onnxruntime", "tensorrt")
    yield contract("tensorrt-rtx", 120, "tensorrt-rtx and fp16", "tensorrt-rtx")
    yield contract("onnxruntime-tensorrt", 200, "onnxruntime-tensorrt and fp16", "onnxruntime-tensorrt")


def rehearsal_steps(scratch: Path) -> Iterator[Step]:
    """One step of each kind, with the CPU and the test doubles in the place of a GPU, and no limit of its own."""
    steps = (
        Step("CUDA layer", _tests(_CUDA_TESTS, "not gpu"), 0),
        Step("contract", _tests(_CONTRACT_TESTS, "not gpu", "(torch-cuda or torch-engines) and chain"), 0),
        _training(scratch, "cpu"),
        _parity(scratch, "tensorrt-on-cpu"),
        _bench(scratch, "tensorrt-on-cpu", ["onnxruntime-fp32"], None, "--size", "96x64", "--frames", "2"),
    )
    return (replace(step, limit_s=math.inf) for step in steps)


def _training(scratch: Path, device: str, lack: str | None = None) -> Step:
    options = "--data", scratch / "pairs", "--out", scratch / "flow.safetensors", "--steps", 6, "--device", device
    return Step("training", semlink("train", "flow", *options), 60, lack)


def _parity(scratch: Path, backend: str, lack: str | None = None) -> Step:
    options = "--data", scratch / "pairs", "--backend", backend, "--precision", "fp16", *_VIDEO_PARTS
    return Step(f"FP16 parity: {backend}", semlink("verify", *options), 60, lack)


def _bench(scratch: Path, backend: str, peers: list[str], lack: str | None, *more: str) -> Step:
    options = "--backend", backend, "--precision", "fp16", "--only", "link", "--rounds", 3, "--out", scratch / "bench"
    peer_options = [word for peer in peers or ["none"] for word in ("--peer", peer)]
    return Step("bench", semlink("bench", *options, *peer_options, *more), 90, lack)


@dataclass(frozen=True)
class Outcome:
    step: str
    state: Literal["passed", "failed", "skipped", "unfinished"]
    note: str = ""
    seconds: float = 0.0
    result: Any = None
    """A command's own JSON, or each test with its state and message."""


def _what_is_lacking() -> dict[str, str]:
    """The reason for each of `GPU` and the GPU backends that cannot run here."""
    gpu = hardware()[0]
    if gpu.state != "ok":
        return dict.fromkeys(("GPU", *_GPU_BACKENDS), gpu.detail)
    lacks = {}
    for name in _GPU_BACKENDS:
        try:
            # Two builds of TensorRT cannot share a process, so this one's tests find out for themselves.
            if name != "tensorrt-rtx" and isinstance(backend := open_backend(name), TensorRtBackend):
                backend.environment  # noqa: B018 - it checks the driver.
        except SemlinkError as error:
            lacks[name] = str(error)
    return lacks


def _write_pairs(folder: Path) -> None:
    """Two small pairs, for training and for the parity checks."""
    for number, pair in enumerate(motorcycle_clip(2).pairs):
        for name, view in (("left", pair.left), ("right", pair.right)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            PIL.Image.fromarray(view[150:342, 200:520]).save(folder / name / f"{number:06d}.png")


def run_steps(steps: Iterable[Step], scratch: Path, deadline_s: float) -> Iterator[Outcome]:
    """Each in a process of its own, until a monotonic deadline. Engines go to `scratch`, and not among the user's."""
    for step in steps:
        limit_s = min(step.limit_s, deadline_s - time.monotonic() - _LEAVING_S)
        if step.skipped_because or limit_s < min(step.limit_s, _SHORTEST_STEP_S):
            yield Outcome(step.name, "skipped", step.skipped_because or "No time was left.")
        else:
            yield _run(step, scratch, limit_s)


def _run(step: Step, scratch: Path, limit_s: float) -> Outcome:
    start_s, tests_file = time.monotonic(), scratch / "tests.xml"
    tests_file.unlink(missing_ok=True)
    own = {"XDG_CACHE_HOME": str(scratch / "cache"), "PYTEST_ADDOPTS": f"'--junitxml={tests_file}'"}
    with (scratch / "out").open("w+") as out, (scratch / "errors").open("w+", errors="replace") as errors:
        child = subprocess.Popen(step.command, stdout=out, stderr=errors, env=os.environ | own, start_new_session=True)
        status = _status_within(child, limit_s)
    printed, complaints = ((scratch / name).read_text(errors="replace").strip() for name in ("out", "errors"))
    result, note = None, ""
    with suppress(ValueError):
        result = json.loads(printed)
    with suppress(OSError, ElementTree.ParseError):
        result = _tests_in(tests_file)
        counts = Counter(test["state"] for test in result)
        note = ", ".join(f"{count} {state}" for state, count in counts.items())
        if status == 0 and not counts["passed"]:
            return Outcome(step.name, "skipped", "; ".join({test["message"] for test in result}), result=result)
    seconds = round(time.monotonic() - start_s, 1)
    if status is None:
        has_failed = isinstance(result, list) and any(test["state"] == "failed" for test in result)
        note = f"Stopped after {limit_s:.0f} s. {note}".strip()
        return Outcome(step.name, "failed" if has_failed else "unfinished", note, seconds, result)
    if status:
        return Outcome(step.name, "failed", note or (complaints or printed)[-_MESSAGE_CHARACTERS:], seconds, result)
    return Outcome(step.name, "passed", note, seconds, result)


def _status_within(child: "subprocess.Popen[bytes]", limit_s: float) -> int | None:
    """None if it had to be stopped. It is interrupted first, so that pytest writes what it has."""
    try:
        return child.wait(limit_s)
    except subprocess.TimeoutExpired:
        child.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_LEAVING_S)
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _tests_in(file: Path) -> list[dict[str, str]]:
    tests = []
    for case in (case for case in ElementTree.parse(file).iter("testcase") if case.get("name")):
        fault = next((each for each in case if each.tag in ("failure", "error", "skipped")), None)
        state = "passed" if fault is None else "skipped" if fault.tag == "skipped" else "failed"
        message = "" if fault is None else fault.get("message", "")[:_MESSAGE_CHARACTERS]
        tests.append({"test": case.get("name", ""), "state": state, "message": message})
    return tests


def main(
    out: Annotated[Path, typer.Option(help="The JSON file to write.")] = Path("gpu-report.json"),
    minutes: Annotated[float, typer.Option(min=0, help="Steps that find no time left are skipped.")] = 7.7,
    rehearse: Annotated[bool, typer.Option("--rehearse", help="Use the CPU and test doubles for a GPU.")] = False,
) -> None:
    """The exit status is 1 if a step failed, and 3 if none ran to its end. The file is rewritten after each step."""
    deadline_s, outcomes = time.monotonic() + 60 * minutes, list[Outcome]()
    machine = {"hardware": list(map(asdict, hardware())), "packages": package_versions()}
    with tempfile.TemporaryDirectory() as folder:
        _write_pairs((scratch := Path(folder)) / "pairs")
        steps = rehearsal_steps(scratch) if rehearse else gpu_steps(_what_is_lacking(), scratch)
        for outcome in run_steps(steps, scratch, deadline_s):
            print(f"{outcome.state:10} {outcome.step}. {outcome.note}".rstrip(), flush=True)
            outcomes.append(outcome)
            report = {"format": "semlink-gpu-report", "is_rehearsal": rehearse, **machine}
            with staged(out) as file:
                file.write_text(json.dumps(report | {"steps": list(map(asdict, outcomes))}, indent=1) + "\n")
    print(f"Wrote {out}." + " It was a rehearsal, and nothing ran on a GPU." * rehearse)
    states = {outcome.state for outcome in outcomes}
    if states.isdisjoint({"passed", "failed"}):
        print("No step ran to its end, so this shows nothing about the GPU.")
        sys.exit(NOTHING_RAN)
    sys.exit("failed" in states)


if __name__ == "__main__":
    typer.run(main)
