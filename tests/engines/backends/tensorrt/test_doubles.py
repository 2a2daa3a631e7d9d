"""The product reaches TensorRT and CUDA only through the doubles' members, so those must be the real ones."""

import enum
import inspect
import json
import os
import re
import subprocess
import sys

import pytest
from support import pip, skip_without

BUILDER_CLASSES = {"Builder", "IBuilderConfig", "INetworkDefinition", "IOptimizationProfile", "ITimingCache"}
BUILDER_CLASSES |= {"OnnxParser", "NetworkDefinitionCreationFlag"}
LEAN_10 = [f"tensorrt-lean-cu13-{part}==10.16.1.11" for part in ("bindings", "libs")]
DESCRIBE = """
import importlib, json, sys
module = importlib.import_module(sys.argv[1])
def documents(owner):
    return {name: getattr(owner, name, None).__doc__ or "" for name in dir(owner)}
classes = {name: documents(value) for name, value in vars(module).items() if isinstance(value, type)}
print(json.dumps({"version": module.__version__, "classes": classes}))
"""


def real_classes(package, version, path=""):
    """In a process of its own, since two versions of TensorRT cannot share one."""
    command, environment = [sys.executable, "-c", DESCRIBE, package], os.environ | {"PYTHONPATH": str(path)}
    described = json.loads(subprocess.check_output(command, env=environment))
    assert described["version"].startswith(version)
    return described["classes"]


def documented_parameters(name, document):
    """For each overload, the names of its parameters, each with whether it may be left out."""
    for listed in re.findall(rf"{name}\((self.*)\) ->", document):
        yield [(each.split(":")[0], " = " in each) for each in re.split(r", (?=\w+: )", listed)]


def mismatches(real, names):
    import tensorrt as double

    for class_name in sorted(names):
        ours = getattr(double, class_name)
        for name, member in (ours.__members__ if issubclass(ours, enum.Enum) else vars(ours)).items():
            if name.startswith("_") and name != "__init__":
                continue
            if name not in real[class_name]:
                yield f"{class_name}.{name}"
            elif inspect.isfunction(member) and (overloads := [*documented_parameters(name, real[class_name][name])]):
                taken = [
                    (each.name, each.default is not each.empty)
                    for each in inspect.signature(member).parameters.values()
                ]
                if not any(_can_stand_for(taken, overload) for overload in overloads):
                    yield f"{class_name}.{name}{taken}"
            elif inspect.isfunction(member) and name != "__init__":
                yield f"{class_name}.{name} has no documented signature"


def _can_stand_for(taken, documented):
    return taken == documented[: len(taken)] and all(optional for _, optional in documented[len(taken) :])


def double_classes():
    import tensorrt as double

    return {name for name, value in vars(double).items() if isinstance(value, type)}


@pytest.mark.parametrize("version", ["10.", "11."])
@pytest.mark.long
def test_the_runtime_double_has_the_signatures_of_tensorrt_lean(gpu, version, tmp_path):
    skip_without("tensorrt_lean")
    if version == "10.":
        pip(sys.executable, "install", "--only-binary=:all:", "--no-deps", "--target", tmp_path, *LEAN_10)
    real = real_classes("tensorrt_lean_bindings", version, tmp_path)
    assert list(mismatches(real, double_classes() - BUILDER_CLASSES)) == []

    real["IExecutionContext"]["execute_async_v3"] = (
        "execute_async_v3(self: X, bindings: list, stream_handle: int) -> bool"
    )
    del real["ICudaEngine"]["num_io_tensors"]
    assert len(list(mismatches(real, double_classes() - BUILDER_CLASSES))) == 2


def test_the_builder_double_has_the_signatures_of_tensorrt_rtx(gpu):
    skip_without("tensorrt_rtx")
    assert list(mismatches(real_classes("tensorrt_rtx", "1."), double_classes())) == []


def test_the_driver_double_has_the_signatures_of_cuda_bindings():
    driver = pytest.importorskip("cuda.bindings.driver")
    from doubles.cuda_driver import FUNCTIONS

    ours = {name: list(inspect.signature(function).parameters) for name, function in FUNCTIONS.items()}
    assert ours == {name: list(inspect.signature(getattr(driver, name)).parameters) for name in FUNCTIONS}
