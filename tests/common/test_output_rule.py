import re
import shutil
import threading

import pytest
from full_disk import disk_with_room
from semlink.common.errors import SemlinkError
from semlink.common.output_rule import OutputRule


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run" / "a.txt"


def write(path, text, **how):
    rule = OutputRule(**how)
    with rule.file(path) as place:
        place.write_text(text)
    return rule.written[path]


def texts(path):
    return {each.name: each.read_text() for each in path.parent.iterdir()}


def plain_copy(path, folder):
    """As `cp -r` makes it: with new times, and no extended attributes."""
    folder.mkdir()
    return shutil.copyfile(path, folder / path.name)


def test_a_rerun_from_a_file_replaces_its_own_output_and_adds_no_file(out):
    write(out, "first")
    assert write(out, "second") == out
    assert texts(out) == {"a.txt": "second"}


def test_it_is_known_again_in_a_copied_or_moved_folder(out, tmp_path):
    write(out, "first")
    write(plain_copy(out, tmp_path / "copy"), "second")
    moved = out.parent.rename(tmp_path / "moved") / out.name
    write(moved, "third")
    assert texts(moved) == {"a.txt": "third"}


@pytest.mark.parametrize("origin", ["foreign", "edited", "live", "renamed"])
def test_anything_else_needs_overwrite(out, origin):
    made = write(out.with_name("b.txt") if origin in ("foreign", "renamed") else out, "first", live=origin == "live")
    if origin == "renamed":
        made.rename(out)
    elif origin != "live":
        out.write_text("fixed")
    before = texts(out)
    with pytest.raises(SemlinkError, match="add --overwrite"):
        write(out, "second")
    assert texts(out) == before
    assert write(out, "second", overwrite=True).read_text() == "second"


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_live_output_does_not_pass_for_its_twin_from_a_file(out, tmp_path, is_moved):
    write(out, "same bytes", live=True)
    write(tmp_path / "replay" / out.name, "same bytes")
    with pytest.raises(SemlinkError, match="add --overwrite"):
        write(plain_copy(out, tmp_path / "moved") if is_moved else out, "second")


def test_a_live_run_takes_a_dated_name_and_says_so(out, caplog):
    names = [write(out, text, live=True).name for text in "abc"]
    assert texts(out) == dict(zip(names, "abc", strict=True))
    assert all(re.fullmatch(r"a\.\d{8}T\d{6}Z(-2)?\.txt", name) for name in names[1:])
    assert names[1] in caplog.messages[0]


def test_two_runs_at_once_never_share_a_name(out):
    with OutputRule(live=True).file(out) as first, OutputRule(live=True).file(out) as second:
        assert first != second
    assert texts(out) == {}


@pytest.mark.parametrize("live", [False, True])
def test_an_output_never_replaces_its_input(out, live):
    write(out, "first")
    (link := out.with_name("link.txt")).symlink_to(out)
    with pytest.raises(SemlinkError, match="is being read"):
        write(link, "second", live=live, overwrite=True, inputs=["rtsp://camera", None, out])
    (picture := out.with_name("000000.png")).write_text("a view")
    with pytest.raises(SemlinkError, match="is being read"):
        write(picture, "second", live=live, overwrite=True, inputs=[out.parent])


def test_the_earlier_output_stays_until_the_new_one_is_whole(out):
    def fail():
        with OutputRule(overwrite=True).file(out) as place:
            place.write_text("sec")
            assert out.read_text() == "first"
            raise SemlinkError("Bad frame.")

    write(out, "first")
    with pytest.raises(SemlinkError, match=r"Bad frame\. .* read from .*a\.partial\.txt"):
        fail()
    assert texts(out) == {"a.txt": "first", "a.partial.txt": "sec"}


def test_a_run_that_is_stopped_early_replaces_nothing(out):
    write(out, "first")
    (stop := threading.Event()).set()
    assert write(out, "sec", stop=stop).name == "a.partial.txt"
    assert out.read_text() == "first"


def test_an_edit_during_the_run_is_kept(out):
    write(out, "first")
    with OutputRule().file(out) as place:
        place.write_text("second")
        out.write_text("fixed")
    assert texts(out) == {"a.txt": "fixed", "a.partial.txt": "second"}


def test_a_full_disk_is_named_and_costs_no_earlier_output(out):
    write(out, "first")
    with pytest.raises(SemlinkError, match=r"Cannot write .*a\.txt: File too large"), disk_with_room(100):
        write(out, "second" * 100)
    assert out.read_text() == "first"


@pytest.mark.parametrize("is_folder", [False, True])
@pytest.mark.parametrize("name", ["a.txt", "a.beside.txt"])
def test_nothing_replaces_what_a_running_process_writes(out, name, is_folder):
    target = out.with_name(name)
    if is_folder:
        first = OutputRule(live=True).claim(out.parent, lambda place: [place / name], folder=True)
    else:
        first = OutputRule(live=True).claim(out, lambda place: [place, place.with_suffix(".beside.txt")])
    begun_before = OutputRule(overwrite=True).claim(target)
    with first:
        assert first.place in (out, out.parent)
        target.write_text("first")
        with begun_before:
            begun_before.place.write_text("from a file")
        assert write(target, "second", live=True, overwrite=True) != target
        with pytest.raises(SemlinkError, match="is being written by a running process"):
            write(target, "third", overwrite=True)
        assert target.read_text() == "first"
    assert write(target, "fourth", live=True, overwrite=True) == target
