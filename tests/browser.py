"""Running a script in headless Chromium, on a page served from loopback."""

import http.server
import json
import os
import queue
import shutil
import signal
import subprocess
import threading
from functools import partial

import pytest

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --autoplay-policy=no-user-gesture-required --allow-loopback-in-peer-connection "
    "--disable-features=WebRtcHideLocalIpsWithMdns"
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
(async () => { SCRIPT })().catch(error => ({error: String(error)}))
  .then(result => fetch("/", {method: "POST", body: JSON.stringify(result)}));
</script>"""


def in_chromium(folder, script):
    """Return what the script returns. It can fetch the folder's files."""
    results = queue.SimpleQueue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    (folder / "page.html").write_text(_PAGE.replace("SCRIPT", script))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = ["chromium", *_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        command += [f"--user-data-dir={folder / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
        with subprocess.Popen(
            [*command, f"http://127.0.0.1:{server.server_port}/page.html"],
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as browser:
            try:
                result = results.get(timeout=120)
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
                server.shutdown()
    assert "error" not in result, result
    return result
