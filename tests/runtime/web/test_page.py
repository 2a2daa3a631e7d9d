"""The live page, in a real browser. Nothing here is timed: each step waits until the page shows what it should."""

import re
import shutil

import numpy as np
import pytest
from live_link import COLOURS, Cameras, Site, receiving
from semlink.runtime import Box, Object3D
from support import wait_until

pytest.importorskip("playwright")
from playwright.sync_api import expect
from semlink.bench.page import chromium
from semlink.runtime.serving.server import Server
from semlink.runtime.serving.settings import ServerOptions, StreamSettings

pytestmark = [pytest.mark.long, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")]
PATIENCE_MS = 120_000
MARKUP = "<img/src=x>"
READ_COLOURS = """canvas => [0, 1, 2, 3, 4].map(at => [...canvas.getContext("2d")
    .getImageData((at + 0.5) * canvas.width / 5, canvas.height / 6, 1, 1).data].slice(0, 3))"""
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    """It fails the test if its scripts throw, break the site's policy, or reach for another site."""
    faults = []
    with browser.new_context(viewport={"width": 900, "height": 640}) as context:
        context.set_default_timeout(PATIENCE_MS)
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        opened.on("request", lambda sent: re.match(r"(blob:)?http://127.0.0.1:", sent.url) or faults.append(sent.url))
        yield opened
    assert faults == []


def shows(page, way, colours=COLOURS, camera="front"):
    figure = page.locator(f"figure[data-camera={camera}]")
    expect(figure).to_have_attribute("data-way", way)
    wait_until(lambda: np.abs(np.subtract(figure.locator("canvas").evaluate(READ_COLOURS), colours)).max() <= 10)
    expect(figure).to_have_attribute("data-tone", "live")
    expect(figure).to_have_attribute("data-way", way)
    return figure


def test_it_joins_a_running_stream_and_plays_each_view_either_way_and_at_any_size(page, int8):
    def finder(left, right, calibration):
        return [Object3D(MARKUP, 0.9, (20, 60, 90, 120))]

    with receiving(int8, objects=finder) as site, Cameras(site.link, int8, mono=False) as cameras:
        cameras.boxes = ([Box(100, 60, 200, 130, MARKUP)], [])
        wait_until(lambda: len(site.frames) > 3)
        page.goto(site.page)
        figure = shows(page, "h264")
        assert "token" not in page.url
        expect(figure.locator("text")).to_contain_text([MARKUP, MARKUP])
        expect(page.locator("#charts output")).to_have_text([re.compile(r"\d kbit/s"), "0.0%", re.compile(r"\d m?s")])
        page.check("#right")
        shows(page, "h264", COLOURS[::-1])
        page.check("#finished")
        shows(page, "finished", COLOURS[::-1])
        page.uncheck("#right")
        page.check("#own")
        shows(page, "h264")

        cameras.size = 320, 100
        expect(figure.locator("figcaption")).to_contain_text(re.compile("320.100 · H.264"))
        shows(page, "h264")
        page.request.patch(
            f"http://{site.address}/api/settings",
            data={"cameras": {"front": {"size": "160x64"}}},
            headers={"Authorization": f"Bearer {site.token}"},
        )
        expect(figure.locator("canvas")).to_have_attribute("width", "160")
        shows(page, "h264")


@pytest.mark.parametrize("cause", ["independent coding", "no WebCodecs", "a decoder that fails"])
def test_finished_pictures_stand_in(page, int8, cause):
    failing = "VideoDecoder.prototype.decode = function () { window.hasFailed = true; throw new Error(); }"
    page.add_init_script(
        {"no WebCodecs": "delete window.VideoDecoder", "a decoder that fails": failing}.get(cause, "0")
    )
    coding = "independent" if cause == "independent coding" else "predicted"
    with receiving(int8) as site, Cameras(site.link, int8, coding=coding):
        page.goto(site.page)
        wait_until(lambda: cause != "a decoder that fails" or page.evaluate("window.hasFailed"))
        picture = page.locator("canvas").evaluate("canvas => canvas.toDataURL()")
        wait_until(lambda: page.locator("canvas").evaluate("canvas => canvas.toDataURL()") != picture)
        shows(page, "finished")


def test_an_outage_is_marked_and_the_page_comes_back_by_itself(page, int8, monkeypatch):
    monkeypatch.setenv("SEMLINK_HTTP_TOKEN", "lasting")
    with receiving(int8) as site:
        page.goto(f"{site.page}#token=lasting")
        expect(page.locator("#waiting")).to_contain_text(site.link)
        with Cameras(site.link, int8) as cameras:
            figure = shows(page, "h264")
            expect(figure.locator(".warning")).to_be_hidden()
            cameras.is_cut = True
            expect(figure.locator(".warning")).to_be_visible()
            expect(figure.locator(".warning")).to_have_attribute("data-text", re.compile(r"Not live: [\d.]+ s old"))
            cameras.is_cut = False
            shows(page, "h264")
    expect(page.locator("#status")).to_have_text("Reconnecting to the receiver")
    expect(figure.locator(".warning")).to_be_visible()
    expect(page.locator("#still")).to_be_disabled()
    with receiving(int8, http=site.address) as again, Cameras(again.link, int8):
        shows(page, "h264")
        expect(page.locator("#status")).to_have_text("Live")


def test_it_steers_by_mouse_and_by_keyboard(page, int8):
    def confirmed(camera, name):
        return site.get("/api/settings")["cameras"][camera][name]

    with receiving(int8) as site, Cameras(site.link, int8, ("front", "rear"), detector=None):
        page.goto(site.page)
        front, rear = shows(page, "h264"), shows(page, "h264", camera="rear")
        expect(page.locator("#still")).to_be_enabled()
        rear.locator(".picture").click()
        expect(rear.locator(".star")).to_be_visible()
        assert (confirmed("front", "weight"), confirmed("rear", "weight")) == (1, 4)

        box = rear.locator(".picture").bounding_box()
        for share, act in ((0.75, page.mouse.down), (0.25, page.mouse.up)):
            page.mouse.move(box["x"] + share * box["width"], box["y"] + share * box["height"], steps=2)
            act()
        expect(rear.locator(".regions .region")).to_have_count(1)
        assert np.allclose(confirmed("rear", "regions"), [[60, 36, 180, 108]], atol=1)
        expect(rear.locator(".key-areas rect")).not_to_have_count(0)
        rear.get_by_role("button", name="Remove region 1").click()
        wait_until(lambda: confirmed("rear", "regions") == [])

        front.locator(".picture").press("Enter")
        expect(front.locator(".star")).to_be_visible()
        page.press("#mark", "Enter")
        for key in ("ArrowRight", "ArrowRight", "Shift+ArrowDown", "Enter"):
            page.keyboard.press(key)
        wait_until(lambda: confirmed("front", "regions") == [[96, 50, 168, 97]])
        page.press("#bitrate", "ArrowLeft")
        wait_until(lambda: site.get("/api/settings")["bitrate"] == 500e3)
        page.get_by_role("checkbox", name="person").press("Space")
        wait_until(lambda: "person" not in confirmed("front", "classes"))
        assert "vehicle" in confirmed("front", "classes")

        page.press("#still", "Enter")
        expect(page.locator("dialog")).to_contain_text(re.compile(r"Still of front, frame \d+ · 240.144"))
        page.keyboard.press("Escape")
        page.press("#pause", "Enter")
        expect(front.locator(".warning")).to_have_attribute("data-text", re.compile("Paused"))
        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_wrong_token_shows_nothing_and_the_right_one_lists_a_servers_streams(page, int8, tmp_path):
    listed = [
        StreamSettings(name=name, port=0, record=tmp_path / f"{n}.sem") for n, name in enumerate((MARKUP, "yard"))
    ]
    with Server(listed, int8, ServerOptions(http="127.0.0.1:0", workers=1)) as server:
        site = Site(server.page)
        with Cameras(site.get("/api/state")["streams"][0]["address"], int8):
            page.goto(f"{server.url}/?token=wrong")
            expect(page.locator("#refused")).to_have_text("That token is not the right one.")
            expect(page.locator("canvas, #streams li")).to_have_count(0)
            page.fill("#token", site.token)
            page.keyboard.press("Enter")
            expect(page.locator("#streams h2")).to_have_text([MARKUP, "yard"])
            expect(page.locator("#streams .state")).to_have_text(["live", "idle"])
            page.click("#streams a")
            expect(page.locator("h1")).to_have_text(MARKUP)
            shows(page, "h264")
        server.reload([listed[0].model_copy(update={"max_fps": 30})])
        expect(page.locator("#waiting")).to_contain_text(server.streams[0].listener.name)
