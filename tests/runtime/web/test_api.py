"""HTTP and the page's WebSocket, as a program uses them."""

import asyncio
import itertools
import json
import math
import struct
from contextlib import asynccontextmanager

import av
import cv2
import numpy as np
import pytest
from live_link import Cameras, Site, receiving, views
from semlink.runtime import Listener, Receiver, SemlinkError, Transmitter, receive
from semlink.runtime.pipeline.receive_loop import MAX_BACKLOG_FRAMES
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.transport.udp import UdpListener
from support import pushed, wait_until

aiohttp = pytest.importorskip("aiohttp")
from semlink.runtime.web import monitor  # noqa: E402
from semlink.runtime.web.api import Api, served_link  # noqa: E402

CHANGE = {"bitrate": "500k", "cameras": {"rear": {"weight": 4}}}
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(scope="module")
def site(int8):
    with receiving(int8) as site, Cameras(site.link, int8, ("front", "rear"), mono=False):
        wait_until(lambda: site.get("/api/settings")["connected"] and len(site.frames) > 4)
        yield site


def test_every_route_needs_the_token_and_refuses_another_sites_page(site):
    routes = [(route.method, f"/api{route.resource.canonical}") for route in Api(list).app.router.routes()]
    assert {("PATCH", "/api/settings"), ("GET", "/api/live"), ("GET", "/api/picture")} <= set(routes)
    before, port = site.get("/api/settings"), site.address.partition(":")[2]
    for method, route in routes:
        extra, body = (HANDSHAKE, None) if "live" in route else ({}, {"bitrate": "400k"})
        for headers, status in (
            ({"Authorization": None}, 401),
            ({"Authorization": f"Bearer {site.token}x"}, 401),
            ({"Authorization": "Bearer é"}, 401),
            ({"Authorization": None, "Sec-WebSocket-Protocol": "semlink, token.00"}, 401),
            ({"Origin": "http://elsewhere.example"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": f"rebound.example:{port}", "Origin": f"http://rebound.example:{port}"}, 403),
        ):
            assert site.ask(method, route, body, **extra, **headers)[0] == status, (route, headers)
    assert site.get("/api/settings") == before
    assert site.ask("GET", "/api/state", Host="localhost:8000", Origin="http://localhost:8000")[0] == 200


def test_the_page_needs_no_token_and_only_its_own_files_are_served(site):
    assert site.ask("GET", "/", Authorization=None)[0] == 200
    assert "frame-ancestors 'none'" in site.headers["Content-Security-Policy"]
    assert site.ask("GET", "/page/main.js", Authorization=None)[0] == 200
    assert [site.ask("GET", route)[0] for route in ("/page/..%2Faccess.py", "/page/../access.py")] == [404, 404]


def test_a_change_is_confirmed_and_a_mistake_is_named(site):
    status, found = site.ask("PATCH", "/api/settings", CHANGE)
    assert status in (200, 202)
    wait_until(lambda: not site.get("/api/settings")["pending"])
    found = site.get("/api/settings")
    assert (found["bitrate"], found["cameras"]["rear"]["weight"]) == (500e3, 4)
    for body, wanted, cause in (
        ({"bitrate": "2M"}, 400, "limit"),
        ({"cameras": {"roof": {"weight": 4}}}, 400, "no camera 'roof'"),
        ({"cameras": {"rear": {"wieght": 4}}}, 400, "Did you mean weight"),
        ('{"bitrate": 500k}', 400, "not JSON"),
        (b"\xff\xfe\xff", 400, "not JSON"),
        ("[" * 50_000, 400, "not JSON"),
        ("[]", 400, "JSON object"),
        (" " * 70_000, 413, "size"),
    ):
        status, refusal = site.ask("PATCH", "/api/settings", body)
        assert (status, cause in refusal["error"]) == (wanted, True), refusal
    assert site.get("/api/settings") == found


def test_state_pictures_and_stills(site):
    wait_until(lambda: site.get("/api/state")["link"]["bitrate"])
    front = site.get("/api/state")["cameras"]["front"]
    assert (front["size"], front["views"], front["settings"]["paused"]) == ([240, 144], 2, False)
    assert "Say which camera" in site.ask("GET", "/api/picture")[1]["error"]
    assert site.ask("GET", "/api/still?camera=rear")[0] == 404
    status, still = site.ask("POST", "/api/stills", {"camera": "rear"})
    assert (status, still["camera"]) == (201, "rear")
    for route, view, least_db in ((still["url"], 0, 30), ("/api/picture?camera=rear&view=right", 1, 22)):
        picture = cv2.imdecode(np.frombuffer(site.get(route), np.uint8), cv2.IMREAD_COLOR_RGB)
        assert max(psnr_db(views(240, 144, number)[view], picture) for number in range(8)) > least_db


@asynccontextmanager
async def watching(site):
    """Yield what gives the front camera's next picture, and what takes it."""
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {site.token}"}) as session:
        socket = await session.ws_connect(f"http://{site.address}/api/live")
        await socket.send_json({"type": "watch", "h264": True})

        async def pictures():
            while True:
                if isinstance(data := (await socket.receive()).data, bytes):
                    end = 4 + struct.unpack_from("<I", data)[0]
                    if (about := json.loads(data[4:end]))["camera"] == "front":
                        return about, data[end:]

        def take(about):
            return socket.send_json({"type": "taken", "camera": "front", "id": about["id"]})

        yield lambda: asyncio.wait_for(pictures(), 200), take


def test_a_late_joiner_gets_h264_that_any_decoder_plays(site):
    async def watch():
        decoder, coded = av.CodecContext.create("h264", "r"), []
        async with watching(site) as (picture, take):
            while len(coded) < 4:
                about, data = await picture()
                await take(about)
                if "parts" in about:
                    parts = data[: about["parts"][0]], data[about["parts"][0] :]
                    coded.append((about, [each for part in parts for each in decoder.decode(av.Packet(part))]))
        return coded

    coded = asyncio.run(watch())
    assert coded[0][0]["codec"].startswith("avc1.64")
    for about, pictures in coded:
        assert (len(pictures), about["factor"]) == (2, 1)
        for view, picture in enumerate(pictures):
            shown = picture.to_ndarray(format="rgb24")[:144, :240]
            assert max(psnr_db(views(240, 144, number)[view], shown) for number in range(8)) > 24


def test_finished_pictures_stand_in_from_a_loss_until_the_next_refresh(int8):
    transmitter = Transmitter(
        bitrate="400k", coding="predicted", expected_loss=0, detector="none", mono=True, camera="front", backend=int8
    )
    receiver, ways = Receiver(backend=int8), {}

    async def watch(site):
        async with watching(site) as (picture, take):
            await asyncio.to_thread(wait_until, lambda: receiver.rebuilder.tap.viewers)
            for number in range(30):
                packets = transmitter.encode(*views(240, 144, number))
                if pushed(receiver, packets[:-1] if number == 3 else packets) + receiver.flush():
                    await take(about := (await picture())[0])
                    ways[about["number"]] = (
                        "refresh" if "codec" in about else "h264" if "parts" in about else "finished"
                    )

    with (
        UdpListener("udp://127.0.0.1:0") as unused,
        served_link("127.0.0.1:0", monitor.Monitor(receiver, unused), insecure=False) as at,
    ):
        asyncio.run(watch(Site(at.page)))
    runs = [way for way, _ in itertools.groupby(ways.values())]
    assert runs[:5] == ["refresh", "h264", "finished", "refresh", "h264"]
    assert (ways[2], ways[5]) == ("h264", "finished")


def test_a_browser_that_takes_nothing_is_sent_little_and_asks_for_no_more_refreshes(site, monkeypatch):
    monkeypatch.setattr(monitor, "_MOST_UNTAKEN_S", 0)

    async def stall():
        async with watching(site) as (picture, take):
            while "parts" not in (about := (await picture())[0]):
                await take(about)
            untaken = [about]
            while sum("parts" not in each for each in untaken) < 3:
                untaken.append((await picture())[0])
            asked, before = [], len(site.frames)
            monkeypatch.setattr(site.receiver.assembler, "ask_for_refresh", asked.append)
            await asyncio.to_thread(wait_until, lambda: len(site.frames) > before + 60)
            asked = asked.copy()
            await take(untaken[-1])
            return untaken, asked, (await picture())[0]

    untaken, asked, newest = asyncio.run(stall())
    assert (len(untaken), asked, "parts" in newest) == (5 + 3, [], False)
    assert newest["number"] > untaken[-1]["number"] + 10


def test_only_pictures_that_someone_sees_get_the_networks(int8, monkeypatch):
    monkeypatch.setattr(monitor, "_POLLED_S", math.inf)
    monkeypatch.setattr(monitor, "_MOST_UNTAKEN_S", math.inf)
    receiver, pages, frames = Receiver(backend=int8, finish_ms=math.inf), [], []
    hooks = {"on_page": pages.append, "on_frame": frames.append, "only_counts": True}

    def busy_s_after(count):
        wanted = len(frames) + count
        wait_until(lambda: len(frames) >= wanted)
        return receiver.networks.runners.busy_s

    async def watch_as_sent(site):
        async with watching(site) as (picture, take):
            while "parts" not in (about := (await picture())[0]):
                await take(about)
            return [await asyncio.to_thread(busy_s_after, count) for count in (MAX_BACKLOG_FRAMES, 3)]

    unused_s = receiver.networks.runners.busy_s
    with Listener(receiver, "udp://127.0.0.1:0", http="127.0.0.1:0", **hooks) as link, Cameras(link.address, int8):
        assert busy_s_after(5) == unused_s
        before_s, after_s = asyncio.run(watch_as_sent(site := Site(pages[0])))
        assert before_s == after_s
        site.get("/api/picture")
        wait_until(lambda: receiver.networks.runners.busy_s > after_s)


def test_the_token_and_a_proxys_name_come_from_the_environment(int8, monkeypatch):
    monkeypatch.setenv("SEMLINK_HTTP_TOKEN", "own-token\n")
    monkeypatch.setenv("SEMLINK_HTTP_HOSTS", "Robot.example")
    with receiving(int8) as site:
        assert "own-token" not in site.page
        site.token = "own-token"
        for host in ("robot.example", site.address):
            assert site.ask("GET", "/api/state", Host=host, Origin="https://robot.example")[0] == 200


def test_an_address_that_cannot_serve_is_refused(int8, site, recording):
    receiver = Receiver(backend=int8)
    for link, http, cause in (
        ("udp://127.0.0.1:0", "0.0.0.0:0", "add --insecure"),
        ("udp://127.0.0.1:0", "8080", "HOST:PORT"),
        ("udp://127.0.0.1:0", site.address, "a free port"),
        (recording, "127.0.0.1:0", "live link"),
    ):
        with pytest.raises(SemlinkError, match=cause):
            receive(receiver, link, http=http)
