import signal

import pytest
import typer
from semlink.cli.console import say, stopped_by_signal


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
