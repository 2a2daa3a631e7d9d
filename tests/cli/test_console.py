import signal

import pytest
import typer
from semlink.cli import console
from semlink.cli.console import printing, say, show, show_json, show_table, stopped_by_signal
from semlink.common.progress import progress, tracked


@pytest.mark.parametrize("before", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_hang_up_ends_a_run_cleanly_unless_it_is_under_nohup(before):
    original, status = signal.signal(signal.SIGHUP, before), 0
    try:
        with stopped_by_signal():
            signal.raise_signal(signal.SIGHUP)
    except typer.Exit as ending:
        status = ending.exit_code
    finally:
        signal.signal(signal.SIGHUP, original)
    assert status == (130 if before == signal.SIG_DFL else 0)


def test_a_log_on_a_full_disk_ends_nothing(monkeypatch):
    class Full:
        attempts = 0

        def write(self, text):
            Full.attempts += 1
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("sys.stderr", Full())
    say("Receiving")
    assert Full.attempts == 1


@pytest.mark.parametrize(("as_json", "words"), [(True, ['{"frames":', "3}"]), (False, ["Frames", "3", "Done."])])
def test_a_result_is_printed_in_one_form_and_progress_beside_it(capsys, monkeypatch, as_json, words):
    monkeypatch.setattr(console, "_LOG_INTERVAL_S", 0)
    with printing(as_json=as_json):
        assert list(tracked("Reading", "ab")) == ["a", "b"]
        show_json({"frames": 3})
        show_table(["Frames"], [[3]])
        show("Done.")
    progress("Nobody listens")
    printed = capsys.readouterr()
    assert [word for word in printed.out.split() if "\N{BOX DRAWINGS LIGHT HORIZONTAL}" not in word] == words
    assert printed.err == "Reading (0/2)\nReading (1/2)\n"
