from full_disk import disk_with_room
from semlink.runtime.transport.seen_runs import SeenRuns


def test_notes_outlast_a_full_disk(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    runs = SeenRuns()
    runs.note(b"a", 1)
    with disk_with_room(0):
        for counter in range(2, 9):
            runs.note(b"a", counter)
        assert (runs.highest(b"a"), runs.highest(b"b")) == (8, -1)
    runs.close()
    assert SeenRuns().highest(b"a") == 8
    assert len(caplog.records) == 1
