import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime import SemlinkError
from semlink.runtime.serving.settings import ServerOptions, file_name, read_streams
from support import ROOT

LISTED = """\
defaults:
  key_file: keys/{name}.key
  out: out/{name}.mkv
  max_fps: 12.5
streams:
  - name: 007
    port: 5601
    max_size: 640x480
  - name: Südtor
    port: 5602
    two_way: true
    out:
    record: south.sem
"""


def read(tmp_path, content):
    (tmp_path / "streams.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_streams(tmp_path / "streams.yaml")


def test_defaults_fill_in_and_paths_start_at_the_file(tmp_path):
    first, second = read(tmp_path, LISTED)
    assert (first.name, first.port, first.max_fps, first.max_size) == ("007", 5601, 12.5, (640, 480))
    assert (first.key_file, first.out) == (tmp_path / "keys/007.key", (str(tmp_path / "out/007.mkv"),))
    assert (second.two_way, second.out, second.record) == (True, (), tmp_path / "south.sem")


@pytest.mark.parametrize(
    "saved",
    [
        LISTED.replace("ü", "u\u0308"),
        LISTED.replace("\n", "\r\n").encode("utf-8-sig"),
        LISTED.encode("utf-16"),
        LISTED.replace("\n", "  # a note\n\n"),
        LISTED.replace("key_file", "Key-File").replace("true", "Yes").replace("640x480", "640 X 480"),
        LISTED.replace("5601", '"5601"').replace("out:\n", "out: null\n"),
    ],
    ids=["decomposed", "windows", "utf-16", "notes", "spelling", "quotes"],
)
def test_it_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, LISTED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("port: 5601", "prot: 5601", "line 7: there is no setting 'prot'. Did you mean port?"),
        ("    port: 5601\n", "", "line 6: this stream has no port"),
        ("5601", "70000", "line 7: port is '70000', but it should be less"),
        ("5601", "5.000", "in digits alone"),
        ("12.5", "12,5", "line 4: max_fps is '12,5'"),
        ("12.5", ".nan", "max_fps is '.nan'"),
        ("640x480", "640", "WIDTHxHEIGHT"),
        ("  - name: Südtor", "    name: Südtor", "line 9: name is given twice"),
        ("5602", "5601", "same port"),
        ("007", "SÜDTOR", "same name"),
        ("out:\n", "out: out/../out/007.mkv\n", "same output"),
        ("    record: south.sem\n", "", "give 'Südtor' an `out`"),
        ("  key_file: keys/{name}.key\n", "", "two_way needs a key_file"),
        ("out/{name}.mkv", "{name}.mkv", "put single quotes"),
        ("out/{name}.mkv", "out/{Name}.mkv", "no braces but"),
        ("out/{name}.mkv", r"out\{name}.mkv", "Write / between folders"),
        ("007", r'"a\e[2J"', "printable"),
        ("007", "x" * 65, "1 to 64 bytes"),
        ("    port: 5601", "\tport: 5601", "line 7, is not YAML"),
        (LISTED, "", "is empty"),
        (LISTED, "streams:", "lists no stream"),
        (LISTED, json.dumps({"streams": [{}] * 257}), "there are 257 streams, and the limit is 256"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, message):
    with pytest.raises(SemlinkError) as raised:
        read(tmp_path, LISTED.replace(old, new))
    assert message in str(raised.value)


def test_another_encoding_is_refused(tmp_path):
    with pytest.raises(SemlinkError, match="Save it as UTF-8"):
        read(tmp_path, LISTED.encode("cp1252"))


@given(st.text("./\\%2E -é\"'$:", min_size=1), st.text("./\\%2E -é", min_size=1))
def test_a_name_is_one_part_of_a_path_and_only_its_own(name, other):
    assert not set(file_name(name)) & set("./\\\"'$:")
    assert (file_name(name) == file_name(other)) == (name == other)


@pytest.mark.parametrize("wrong", [{"batch": 9}, {"max_delay_ms": float("nan")}, {"workers": 0}, {"max_streams": 257}])
def test_an_option_past_its_limit_is_refused(wrong):
    with pytest.raises(SemlinkError, match=f"--{next(iter(wrong)).replace('_', '-')} must be from"):
        ServerOptions(**wrong)


def test_the_example_is_read():
    assert [stream.port for stream in read_streams(ROOT / "deploy" / "streams.yaml")] == [5601, 5602]


def test_out_may_list_files_and_addresses(tmp_path):
    (path := tmp_path / "streams.yaml").write_text(
        "defaults:\n  boxes: yes\n  chroma: 444\n  out:\n  - out/{name}.mkv\n  - rtsp://127.0.0.1:8554/{name}\n"
        "streams:\n- {name: north gate, port: 5601}\n- {name: b, port: 5602}\n"
    )
    first, _ = read_streams(path)
    assert first.out == (str(tmp_path / "out/north gate.mkv"), "rtsp://127.0.0.1:8554/north%20gate")
    assert (first.boxes, first.chroma) == (True, 444)
    path.write_text(path.read_text().replace("8554/{name}", "8554/all"))
    with pytest.raises(SemlinkError, match="same output"):
        read_streams(path)
