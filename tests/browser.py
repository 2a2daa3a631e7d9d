"""Running a script in headless Chromium, on a page served from loopback."""

import http.server
import shutil
import threading
from functools import partial

import pytest

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
_FLAGS = (
    "--autoplay-policy=no-user-gesture-required",
    "--allow-loopback-in-peer-connection",
    "--disable-features=WebRtcHideLocalIpsWithMdns",
)
_PAGE = """<video muted></video><canvas></canvas><script>
const video = document.querySelector("video"), canvas = document.querySelector("canvas");
const event = (target, name) => new Promise((done, failed) => {
  target.addEventListener(name, done);
  target.addEventListener("error", () => failed(target.error.message));
});
const nextPicture = () => new Promise(done => video.requestVideoFrameCallback(done));
function shown() {
  [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
  const context = canvas.getContext("2d");
  context.drawImage(video, 0, 0);
  return (x, y) => [...context.getImageData(x, y, 1, 1).data].slice(0, 3);
}
async function playWebRtc(address, headers) {
  const peer = new RTCPeerConnection();
  peer.addTransceiver("video", {direction: "recvonly"});
  peer.ontrack = track => video.srcObject = new MediaStream([track.track]);
  await peer.setLocalDescription();
  const offer = {method: "POST", headers: {"Content-Type": "application/sdp", ...headers}};
  let answer;
  while (!(answer = await fetch(address, {...offer, body: peer.localDescription.sdp})).ok)
    await new Promise(done => setTimeout(done, 200));
  await peer.setRemoteDescription({type: "answer", sdp: await answer.text()});
  await video.play();
}
</script>"""


def in_chromium(folder, script):
    """Return what the script returns. It can fetch the folder's files."""
    from semlink.bench.page import chromium

    (folder / "page.html").write_text(_PAGE)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, chromium(*_FLAGS) as browser:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{server.server_port}/page.html")
            return page.evaluate(f"async () => {{ {script} }}")
        finally:
            server.shutdown()
