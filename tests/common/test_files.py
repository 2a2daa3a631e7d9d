import os
import threading

import pytest
from semlink.common.files import GrowingFile, MuxedFile
from support import wait_until


@pytest.mark.parametrize("kind", [GrowingFile, MuxedFile])
def test_an_open_file_is_synced_with_its_name_and_a_stalled_disk_holds_up_no_write(tmp_path, monkeypatch, kind):
    path, synced, disk_answers, real = tmp_path / "a.sem", [], threading.Event(), os.fsync

    def slow_sync(descriptor):
        synced.append((os.fstat(descriptor).st_ino, path.stat().st_size))
        assert disk_answers.wait(60)
        real(descriptor)

    monkeypatch.setattr(os, "fsync", slow_sync)
    with kind(path) as file:
        file.write(b"one")
        wait_until(lambda: synced)
        file.write(b"two")
        disk_answers.set()
        wait_until(lambda: (path.stat().st_ino, 6) in synced)
        file.write(b"end")
    wait_until(lambda: (path.stat().st_ino, 9) in synced)
    assert (tmp_path.stat().st_ino, 6) in synced
