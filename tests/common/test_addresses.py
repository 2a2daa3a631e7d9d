import traceback
from pathlib import Path

import pytest
from semlink.common.addresses import printable_address, without_secrets
from semlink.runtime import SemlinkError, open_source
from semlink.runtime.inputs.video import read_video

SECRETS = {
    "rtsp://admin:sesame@127.0.0.1:554/live": "rtsp://***@127.0.0.1:554/***",
    "rtsps://127.0.0.1:7441/sesame?enableSrtp": "rtsps://127.0.0.1:7441/***",
    "srt://[::1]:9000?passphrase=sesame": "srt://[::1]:9000?***",
    "http://camera/user=admin&password=open@sesame": "http://***",
    "rtsp://admin:sesame/sesame#1@camera": "rtsp://***",
    "rtsp://admin:sesame@sesame@camera": "rtsp://***@camera",
    "udp://admin:sesame": "udp://***",
    "admin:sesame@camera/sesame": "***@camera/***",
}


@pytest.mark.parametrize(("address", "printed"), SECRETS.items())
def test_only_the_scheme_host_and_port_are_printed(address, printed):
    assert printable_address(address) == printable_address(Path(address)) == printed
    assert str(SemlinkError(f"Cannot open '{address}': no.")) == f"Cannot open '{printed}': no."
    assert without_secrets(printed) == printed
    assert "sesame" not in without_secrets(f"{Path(address).absolute()}: No such file.")


@pytest.mark.parametrize(
    "text",
    [
        "drives/12:30:01/left@2x.png is damaged.",
        "Give udp://HOST:PORT, rtsp://HOST/PATH or USER:PASSWORD@HOST, and not rtsp://, http:// or csi://N.",
        "Listening on udp://127.0.0.1:5000 and http://[::1]:8080/.",
    ],
)
def test_file_names_and_advice_stay_whole(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize("secret", ["open sesame", "sesame" * 99])
@pytest.mark.parametrize(
    "read", [open_source, lambda url: open_source("a.png", calib=url), lambda url: next(read_video(Path(url)))]
)
def test_a_url_in_place_of_a_file_keeps_its_password(tmp_path, monkeypatch, read, secret):
    monkeypatch.chdir(tmp_path)
    Path("a.png").touch()
    with pytest.raises(SemlinkError, match=r"127\.0\.0\.1") as caught:
        read(f"ftp://user:{secret}@127.0.0.1/a")
    assert "sesame" not in "".join(traceback.format_exception(caught.value))
