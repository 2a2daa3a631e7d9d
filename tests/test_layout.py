import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import semlink.runtime
from support import ROOT

FOLDERS = {path.parent.name for path in ROOT.glob("*/py.typed")}


def test_folders_import_only_what_they_may():
    linter = Path(sys.executable).with_name("lint-imports")
    done = subprocess.run([linter, "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_command_line_starts_without_the_packages_that_streaming_does_not_need():
    script = (
        "import sys, semlink.cli.main; print(sorted({'onnx', 'torch', 'skimage', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_manual_describes_every_public_name():
    manual = (ROOT / "docs" / "python.md").read_text()
    assert [name for name in semlink.runtime.__all__ if f"`{name}" not in manual] == []


def test_the_manuals_examples_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    printed = [subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) for code in examples]
    assert printed == ["0 (500, 741, 3) 0.0\n", "0.0\n0.1\n0.2\n", "500000.0\nb'left'\n", "(32000,)\n"]


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph(*(f"semlink.{folder}" for folder in FOLDERS), cache_dir=None)
    TopologicalSorter({module: graph.find_modules_directly_imported_by(module) for module in graph.modules}).prepare()
