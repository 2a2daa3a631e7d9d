"""What a real browser shows of our videos."""

import base64
import itertools
import json
import threading

import numpy as np
import pytest
from browser import in_chromium, needs_chromium
from media_server import LOGIN, free_port, media_server, needs_server
from semlink.common.output_rule import OutputRule
from semlink.runtime import ReceivedFrame
from semlink.runtime.outputs.sinks import open_sink

pytestmark = [pytest.mark.slow, needs_chromium]
COLOURS = [(220, 30, 30), (30, 200, 60), (40, 60, 220), (128, 128, 128), (24, 24, 24), (224, 172, 140)]
BAR_PX = 64
READ_BARS = f"const at = shown(), colours = [0, 1, 2, 3, 4, 5].map(bar => at({BAR_PX} * (bar + 0.5), 50));"


def bars(number, rows):
    view = np.repeat(np.uint8([COLOURS]), BAR_PX, 1).repeat(rows, 0)
    return ReceivedFrame(view, view.copy(), number, number / 10, ((), ()), 0.0)


def test_files_play_to_their_end_in_their_own_colours(tmp_path):
    names = []
    for rows, suffix, sound in itertools.product((375, 720), ("mp4", "mkv"), (False, True)):
        names.append(f"{rows}-{sound}.{suffix}")
        with open_sink(tmp_path / names[-1], sound=sound) as sink:
            for number in range(10):
                sink.frame(bars(number, rows))
            if sound:
                sink.sound(np.zeros(16_000, np.float32), 0.0)
    script = f"""
        const results = [];
        for (const name of {json.dumps(names)}) {{
          video.src = URL.createObjectURL(await (await fetch(name)).blob());
          await Promise.all([video.play(), event(video, "ended")]);
          {READ_BARS}
          results.push([name, video.duration, colours]);
        }}
        return results;"""
    results = in_chromium(tmp_path, script)
    print(*results, sep="\n")
    assert len(results) == len(names)
    for name, duration_s, colours in results:
        assert duration_s == pytest.approx(1, abs=0.03), name
        assert np.abs(np.subtract(colours, COLOURS)).max() <= 3, name


@needs_server
def test_a_stream_plays_through_mediamtx(tmp_path):
    rtsp, web, media, stop = free_port(), free_port(), free_port(), threading.Event()
    webrtc = {
        "webrtc": True,
        "webrtcAddress": f"127.0.0.1:{web}",
        "webrtcLocalUDPAddress": f"127.0.0.1:{media}",
        "webrtcIPsFromInterfaces": False,
        "webrtcAdditionalHosts": ["127.0.0.1"],
    }
    login = {"Authorization": f"Basic {base64.b64encode(LOGIN.encode()).decode()}"}
    script = f"""
        await playWebRtc("http://127.0.0.1:{web}/cars/whep", {json.dumps(login)});
        for (let count = 0; count < 10; count++) await nextPicture();
        {READ_BARS}
        return colours;"""

    def publish():
        with open_sink(f"rtsp://{LOGIN}@127.0.0.1:{rtsp}/cars", rule=OutputRule(live=True)) as sink:
            for number in itertools.takewhile(lambda _: not stop.wait(0.1), itertools.count()):
                sink.frame(bars(number, 375))

    with media_server(tmp_path, rtsp, **webrtc):
        (thread := threading.Thread(target=publish)).start()
        try:
            colours = in_chromium(tmp_path, script)
        finally:
            stop.set()
            thread.join()
    print(colours)
    assert np.abs(np.subtract(colours, COLOURS)).max() <= 3
