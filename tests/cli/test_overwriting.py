"""The commands that write reports and pictures follow the output rule."""

import pytest
from semlink.runtime import SemlinkError
from support import semlink_here


@pytest.mark.parametrize(
    ("command", "out", "theirs"),
    [
        ("demo", ".", "demo.png"),
        ("bench run", ".", "trace.json"),
        ("eval quality", ".", "quality.png"),
        ("eval loss", "a.png", "a.png"),
        ("eval channel", "a.png", "a.png"),
        ("eval serving", "a.png", "a.png"),
    ],
)
def test_a_file_that_semlink_did_not_write_is_refused_before_any_work(source, tmp_path, command, out, theirs):
    (folder := tmp_path / "results").mkdir()
    (folder / theirs).write_text("mine")
    with pytest.raises(SemlinkError, match=f"{theirs} .* add --overwrite"):
        semlink_here(*command.split(), source, "--out", folder / out)
    assert [path.read_text() for path in folder.iterdir()] == ["mine"]


def test_a_plot_is_replaced_when_asked_and_from_then_on_with_no_flag(source, tmp_path):
    (plot := tmp_path / "a.png").write_text("mine")
    command = "eval", "quality", source, "--out", plot, "--frames", 1, "--ratio", 30, "--peer", "JPEG"
    assert semlink_here(*command, "--overwrite")["plot"] == semlink_here(*command)["plot"] == str(plot)
    assert list(tmp_path.glob("a.*")) == [plot]
    assert plot.read_bytes().startswith(b"\x89PNG")
