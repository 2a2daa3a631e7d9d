"""MediaMTX, on loopback."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
from support import wait_until

needs_server = pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs the RTSP server from `make servers`")
LOGIN = "user:sesame"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def media_server(folder, rtsp_port, **more):
    """It speaks only RTSP, unless `more` settings say otherwise."""
    user, password = LOGIN.split(":")
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "rtspAddress": f"127.0.0.1:{rtsp_port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": user, "pass": password, "permissions": [{"action": "publish"}, {"action": "read"}]}
        ],
        "paths": {"all_others": {}},
    }
    (folder / "server.yml").write_text(json.dumps(settings | more))
    with subprocess.Popen(["mediamtx", "server.yml"], cwd=folder) as server:
        try:
            wait_until(lambda: listens(rtsp_port))
            yield
        finally:
            server.kill()
