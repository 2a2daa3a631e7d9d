"""Against real servers on loopback: MediaMTX for RTSP, and Python's own for Motion JPEG."""

import http.server
import io
import itertools
import ssl
import threading
import time
import traceback
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta, timezone
from fractions import Fraction
from ipaddress import ip_address

import av
import numpy as np
import PIL.Image
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from media_server import LOGIN, free_port, media_server, needs_server
from semlink.cli.main import app
from semlink.runtime import SemlinkError, open_source
from semlink.runtime.support.psnr import psnr_db
from support import stereo_pair, wait_until

PAIRS = [stereo_pair(number=number) for number in (0, 9)]


def shows(pair, original):
    return min(psnr_db(original.left, pair.left), psnr_db(original.right, pair.right)) > 25


@pytest.fixture
def port():
    return free_port()


@contextmanager
def rtsp_server(folder, port, changes=None, **pictures):
    """Serve each picture at the path of its name."""
    changes = changes or {}
    with media_server(folder, port, **changes), ExitStack() as stack:
        for name, picture in pictures.items():
            stack.enter_context(
                publishing(
                    f"rtsp://{LOGIN}@127.0.0.1:{port}/{name}",
                    picture,
                    changes.get("rtspTransports", ["tcp"])[0],
                )
            )
        yield


@contextmanager
def publishing(url, picture, transport):
    with av.open(url, "w", "rtsp", {"rtsp_transport": transport}) as container:
        stream = container.add_stream(
            "libx264", 25, {"preset": "ultrafast", "tune": "zerolatency", "g": "5", "qp": "9"}
        )
        (stream.height, stream.width), stream.codec_context.time_base = picture.shape[:2], Fraction(1, 1000)
        container.start_encoding()
        stop, start_s = threading.Event(), time.monotonic()

        def publish():
            while not stop.wait(0.04):
                frame = av.VideoFrame.from_ndarray(picture, "rgb24")
                frame.pts = round(1000 * (time.monotonic() - start_s))
                container.mux(stream.encode(frame))

        thread = threading.Thread(target=publish)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@needs_server
def test_rtsp_keeps_only_the_newest_frame_and_outlives_its_server(tmp_path, port, caplog):
    before, after = (np.hstack([pair.left, pair.right]) for pair in PAIRS)
    with ExitStack() as stack:
        with rtsp_server(tmp_path, port, both=before):
            source = stack.enter_context(open_source(f"rtsp://{LOGIN}@127.0.0.1:{port}/both"))
            first = next(pairs := iter(source))
            assert (source.live, source.frames, shows(first, PAIRS[0])) == (True, None, True)
            wait_until(lambda: source.dropped >= 5)
            assert (newest := next(pairs)).time_s - first.time_s > 0.15
        wait_until(lambda: "was lost" in caplog.text)
        with rtsp_server(tmp_path, port, both=after):
            wait_until(lambda: source.report()["reconnections"])
            assert next(pair for pair in itertools.islice(pairs, 2) if shows(pair, PAIRS[1])).time_s > newest.time_s
            source.close()
    assert list(pairs) == []
    assert "sesame" not in caplog.text


@needs_server
def test_two_rtsp_cameras_are_two_views_and_a_wrong_address_says_why(tmp_path, port):
    with rtsp_server(tmp_path, port, left=PAIRS[0].left, right=PAIRS[0].right):
        with open_source([f"rtsp://{LOGIN}@127.0.0.1:{port}/{name}" for name in ("left", "right")]) as source:
            assert shows(next(iter(source)), PAIRS[0])
            assert source.report()["skew_ms"]
        for login, name, cause in ((LOGIN, "other", "404"), ("user", "left", "refused the user or the password")):
            with pytest.raises(SemlinkError, match=cause):
                open_source(f"rtsp://{login}@127.0.0.1:{port}/{name}")


def test_a_camera_that_is_absent_at_the_start_is_an_error_that_keeps_its_password(port):
    url = f"rtsp://{LOGIN}@127.0.0.1:{port}/live?token=sesame"
    with pytest.raises(SemlinkError, match=rf"127\.0\.0\.1:{port}/.*refused") as caught:
        open_source(url)
    assert "sesame" not in "".join(traceback.format_exception(caught.value))


@needs_server
def test_a_camera_without_tcp_is_read_over_udp(tmp_path, port):
    even = port + port % 2
    changes = {"rtspTransports": ["udp"], "rtpAddress": f"127.0.0.1:{even}", "rtcpAddress": f"127.0.0.1:{even + 1}"}
    with (
        rtsp_server(tmp_path, port, changes, both=np.hstack([PAIRS[0].left, PAIRS[0].right])),
        open_source(f"rtsp://{LOGIN}@127.0.0.1:{port}/both") as source,
    ):
        assert shows(next(iter(source)), PAIRS[0])


@contextmanager
def motion_jpeg_server(certificate=None):
    """Yield its port."""
    PIL.Image.fromarray(PAIRS[0].left).save(jpeg := io.BytesIO(), "JPEG", quality=95)
    part = b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (jpeg.tell(), jpeg.getvalue())
    stop = threading.Event()

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=cut")
            self.end_headers()
            with suppress(OSError):
                while not stop.wait(0.02):
                    self.wfile.write(part)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port
        finally:
            stop.set()
            server.shutdown()


def first_pair(url, **options):
    with open_source(url, mono=True, **options) as source:
        return next(iter(source))


def test_motion_jpeg_comes_over_http():
    with motion_jpeg_server() as port:
        pair = first_pair(f"http://127.0.0.1:{port}/")
    assert pair.right is pair.left
    assert psnr_db(PAIRS[0].left, pair.left) > 28


def self_signed(path, host):
    """Write a key and its certificate."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=A camera")
    now, day = datetime.now(timezone.utc), timedelta(1)
    own = x509.IPAddress(ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([own]), False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(secret + certificate.public_bytes(Encoding.PEM))
    return path


@contextmanager
def tls_camera(scheme, folder, port, certificate):
    if scheme == "https":
        with motion_jpeg_server(certificate) as port:
            yield port
        return
    tls_port = free_port()
    files = dict.fromkeys(("rtspServerKey", "rtspServerCert"), str(certificate))
    changes = {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{tls_port}"} | files
    with rtsp_server(folder, port, changes, view=PAIRS[0].left):
        yield tls_port


@pytest.mark.parametrize("scheme", ["https", pytest.param("rtsps", marks=needs_server)])
@pytest.mark.parametrize(("host", "other"), [("localhost", "127.0.0.1"), ("127.0.0.1", "localhost")])
def test_a_camera_must_show_a_trusted_certificate_for_its_name(tmp_path, port, monkeypatch, scheme, host, other):
    certificate = self_signed(tmp_path / "camera.pem", host)
    with tls_camera(scheme, tmp_path, port, certificate) as tls_port:
        url, misnamed = (f"{scheme}://{LOGIN}@{name}:{tls_port}/view" for name in (host, other))
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        with pytest.raises(SemlinkError, match="no trusted certificate"):
            first_pair(url)
        with pytest.raises(SemlinkError, match="no trusted certificate"):
            app(["transmit", url, "--mono", "--insecure", "--to", str(tmp_path / "a.sem")], standalone_mode=False)
        assert psnr_db(PAIRS[0].left, first_pair(url, insecure=True).left) > 25
        for setting in ("any", certificate):
            assert psnr_db(PAIRS[0].left, first_pair(f"{url}?certificate={setting}").left) > 25
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert psnr_db(PAIRS[0].left, first_pair(url).left) > 25
        with pytest.raises(SemlinkError, match="no trusted certificate"):
            first_pair(misnamed)
