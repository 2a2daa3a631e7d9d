import pytest
from semlink.runtime import SemlinkError
from semlink.runtime.transport.keys import read_key, write_key
from semlink.runtime.transport.sockets import is_loopback

KEY = bytes(range(200, 232))


def key_file(tmp_path, data, mode=0o600):
    (tmp_path / "key").write_bytes(data)
    (tmp_path / "key").chmod(mode)
    return tmp_path / "key"


def test_a_key_is_private_new_and_never_overwritten(tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    write_key(first)
    write_key(second)
    key = read_key(first)
    with pytest.raises(SemlinkError, match="never overwritten"):
        write_key(first)
    assert read_key(first) == key != read_key(second)
    assert (len(key), first.stat().st_mode & 0o777) == (32, 0o600)


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_key_reads_as_editors_save_it(tmp_path, encoding, caplog):
    assert read_key(key_file(tmp_path, f" {KEY.hex().upper()}\r\n\r\n".encode(encoding))) == KEY
    assert caplog.records == []


@pytest.mark.parametrize("data", [b"", b"my password", KEY, KEY.hex()[:-1].encode(), (2 * KEY.hex()).encode()])
def test_anything_else_is_no_key(tmp_path, data):
    with pytest.raises(SemlinkError, match="is not a key"):
        read_key(key_file(tmp_path, data))


def test_a_missing_key_is_an_error_and_a_public_one_a_warning(tmp_path, caplog):
    with pytest.raises(SemlinkError, match="Cannot read the key"):
        read_key(tmp_path / "key")
    read_key(key_file(tmp_path, KEY.hex().encode(), 0o644))
    assert "chmod 600" in caplog.text


def test_only_loopback_is_loopback():
    assert all(is_loopback((host, 1)) for host in ("127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1"))
    assert not any(is_loopback((host, 1)) for host in ("0.0.0.0", "::", "192.0.2.1"))
