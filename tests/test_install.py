"""The product as a user gets it: installed away from the checkout, with no PyTorch."""

import shutil
import subprocess
import sys
import venv
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from support import ROOT, pip, refusal, semlink_json

pytestmark = pytest.mark.long


@pytest.fixture
def repository(tmp_path_factory):
    """A commit of the working tree, so that what is tested is what would be committed."""
    folder = tmp_path_factory.mktemp("repository")
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.splitlines()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    settings = "config core.compression 0", "config user.name test", "config user.email test@example.invalid"
    for command in ("init -q", *settings, "add .", "commit -qm test"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return folder


def test_an_installed_copy_transmits_and_receives(repository, source, tmp_path):
    """`pip install git+URL` takes these same two steps: it builds a wheel from a clone, and installs that."""
    programs = tmp_path / "environment" / "bin"
    venv.create(programs.parent, symlinks=True)
    python = programs / "python"
    pip(sys.executable, "wheel", "--no-deps", f"git+{repository.as_uri()}", cwd=tmp_path)
    pip(sys.executable, "--python", python, "install", "--no-compile", *tmp_path.glob("*.whl"))

    installed = {"program": programs / "semlink", "cwd": tmp_path}
    sent = semlink_json("transmit", source, "--to", "a.sem", **installed)
    received = semlink_json("receive", "a.sem", "--out", "out", **installed)
    assert (sent["frames"], received["frames"], received["precision"]) == (4, 4, "int8")
    assert len(list(tmp_path.glob("out/image_3/*.png"))) == 4
    assert "needs the package torch" in refusal("transmit", source, "--to", "b.sem", "--backend", "torch", **installed)
    assert "needs the package aiohttp" in refusal("receive", "udp://127.0.0.1:0", "--http", "127.0.0.1:0", **installed)
    pages = programs.parent.glob("lib/*/site-packages/semlink/runtime/web/page/*"), ROOT.glob("runtime/web/page/*")
    assert {path.name for path in pages[0]} == {path.name for path in pages[1]}
    assert subprocess.run([python, "-c", "import runtime"], cwd=tmp_path).returncode == 1


def test_the_jetson_install_resolves_for_jetpack_6(tmp_path):
    jetson = {"extra": "jetson", "platform_machine": "aarch64", "python_version": "3.10"}
    needed = [Requirement(line) for line in metadata.requires("semlink")]
    wanted = [f"{each.name}{each.specifier}" for each in needed if not each.marker or each.marker.evaluate(jetson)]
    # Ubuntu 22.04 has glibc 2.35.
    platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", *(f"_2_{minor}" for minor in range(17, 36)))]
    options = ("--only-binary=:all:", "--python-version=3.10", *platforms, "--dest", tmp_path)
    pip(sys.executable, "download", *options, *wanted, "numpy==1.26.*")
    compiled = {path.name.split("-")[0].lower() for path in tmp_path.glob("*aarch64*.whl")}
    assert compiled >= {"av", "cuda_bindings", "numpy", "onnx", "onnxruntime", "opencv_python_headless"}
