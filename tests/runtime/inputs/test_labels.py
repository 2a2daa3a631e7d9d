import pytest
from semlink.runtime import Box, SemlinkError
from semlink.runtime.inputs.datasets.labels import labels_for, read_labels
from support import label_line, write_labels

CLEAN = label_line("Van", 1.5, 2, 30, 40, 0.25) + label_line("DontCare", 5, 6, 7, 8)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.upper(),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n"),
        CLEAN.replace(" ", "\t "),
        CLEAN.replace("\n", " 0.9\n"),
    ],
)
def test_labels_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    van, other = read_labels(tmp_path / "a.txt")
    assert (van.truncation, van.box, other.box) == (0.25, Box(1.5, 2, 30, 40, "vehicle"), Box(5, 6, 7, 8))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0.5 0.5 0.1 0.1", "15 or 16 fields"),
        (label_line("0", 1, 2, 3, 4), "begin with a type"),
        (label_line("Car", "1,5", 2, 3, 4), "'1,5'"),
        (label_line("Car", "nan", 2, 3, 4), "finite"),
        (label_line("Car", 9, 2, 3, 4), "x0 < x1"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "a.txt").write_text(CLEAN + line)
    with pytest.raises(SemlinkError, match=rf"a\.txt, line 3.*{cause}"):
        read_labels(tmp_path / "a.txt")


def test_an_empty_file_is_no_objects_and_a_missing_one_is_an_error(tmp_path):
    write_labels(tmp_path, 1, "")
    assert labels_for(tmp_path, [tmp_path / "000000.png"]) == [[]]
    with pytest.raises(SemlinkError, match="has no label file"):
        labels_for(tmp_path, [tmp_path / "000001.png"])


def test_a_type_that_kitti_lacks_is_read_as_a_region(tmp_path):
    (tmp_path / "a.txt").write_text(CLEAN + label_line("Person", 1, 2, 3, 4))
    van, _, other = read_labels(tmp_path / "a.txt")
    assert (van.is_kitti_kind, other.is_kitti_kind, other.box) == (True, False, Box(1, 2, 3, 4, "region"))
