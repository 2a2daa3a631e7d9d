import json
import sys
import time

import pytest
import typer
from semlink.bench.gpu_report import Step, gpu_steps, main, run_steps
from semlink.cli.main import app
from semlink.engines.doctor import hardware
from support import ROOT


def report_of(out, status=0, **options):
    with pytest.raises(SystemExit) as ended:
        main(out, **options)
    report = json.loads(out.read_text())
    assert ended.value.code == status, [step for step in report["steps"] if step["state"] == "failed"]
    return report


def test_each_way_in_which_a_step_can_end_is_told_apart(tmp_path):
    def python(name, code, limit_s=100):
        return Step(name, (sys.executable, "-S", "-c", code), limit_s)

    (tmp_path / "test_it.py").write_text("import pytest\ndef test_it(): pytest.skip('needs a teapot')")
    steps = [
        python("works", "print('{\"frames\": 2}')"),
        python("crashes", "raise SystemExit('no luck')"),
        python("hangs", "import time; time.sleep(99)", 0.2),
        Step("only skips", (sys.executable, "-m", "pytest", str(tmp_path / "test_it.py")), 100),
        Step("lacks", (), 1, "There is no GPU."),
    ]
    found = [(each.state, each.note) for each in run_steps(steps, tmp_path, time.monotonic() + 300)]
    assert found == [
        ("passed", ""),
        ("failed", "no luck"),
        ("unfinished", "Stopped after 0 s."),
        ("skipped", "needs a teapot"),
        ("skipped", "There is no GPU."),
    ]
    assert [each.note for each in run_steps(steps[:1], tmp_path, time.monotonic())] == ["No time was left."]


def test_with_no_gpu_every_step_is_skipped_with_a_reason_and_the_status_says_so(tmp_path):
    if hardware()[0].state == "ok":
        pytest.skip("needs a machine with no GPU")
    steps = report_of(tmp_path / "report.json", status=3)["steps"]
    assert len(steps) > 10
    assert {(step["state"], bool(step["note"])) for step in steps} == {("skipped", True)}


def test_every_command_for_a_gpu_is_one_that_semlink_understands(tmp_path):
    commands = [step.command[3:] for step in gpu_steps({}, tmp_path) if step.command[1] == "-c"]
    assert {words[0] for words in commands} == {"train", "build", "verify", "bench"}
    for name, *arguments in commands:
        command = typer.main.get_command(app).commands[name]
        (command.commands["run"] if name == "bench" else command).make_context(name, arguments)


@pytest.mark.long
def test_the_rehearsal_passes_every_kind_of_step(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(ROOT)
    steps = {step["step"]: step for step in report_of(tmp_path / "report.json", rehearse=True, minutes=30)["steps"]}
    assert {step["state"] for step in steps.values()} == {"passed"}
    assert steps["bench"]["result"]["link"][0]["transmitter_ms"]["p50"] > 0
