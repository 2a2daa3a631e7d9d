"""The routes under /api. docs/page.md describes them."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from aiohttp import WSCloseCode, web

from ..support.clock import steady_time_s
from .monitor import SAMPLE_INTERVAL_S, Monitor, Viewer
from .server import Site, served

MAX_VIEWERS = 32
_HEARTBEAT_S, _CONFIRMING_S, _STILL_S = 20.0, 3.0, 120.0
_MOST_SAID_BYTES = 1024


@contextmanager
def served_link(address: str, monitor: Monitor, *, insecure: bool) -> Iterator[Site]:
    try:
        with served(address, Api(lambda: [monitor]).app, insecure=insecure) as site:
            yield site
    finally:
        monitor.receiver.rebuilder.tap = None


class Api:
    """For a receiver's one link, or for a server's, among which `?stream=NAME` chooses. `states` lists those."""

    def __init__(
        self, monitors: Callable[[], Sequence[Monitor]], states: Callable[[], dict[str, str]] | None = None
    ) -> None:
        self._monitors, self._states = monitors, states
        self._sockets: dict[web.WebSocketResponse, Monitor] = {}
        self.app = web.Application()
        self.app.cleanup_ctx.append(self._sampling)
        self.app.on_shutdown.append(lambda _: self._close_sockets(()))
        self.app.router.add_get("/state", self._state)
        self.app.router.add_get("/settings", self._settings)
        self.app.router.add_patch("/settings", self._change)
        self.app.router.add_post("/stills", self._take_still)
        self.app.router.add_get("/still", self._still)
        self.app.router.add_get("/picture", self._picture)
        self.app.router.add_get("/live", self._live)

    async def _state(self, request: web.Request) -> web.Response:
        if self._states is None or "stream" in request.query:
            return web.json_response(self._monitor(request).state())
        states = self._states()
        listed = [each.state() | {"state": states.get(each.name or "")} for each in self._monitors()]
        return web.json_response({"streams": listed})

    async def _settings(self, request: web.Request) -> web.Response:
        return web.json_response(self._monitor(request).receiver.remote.state())

    async def _change(self, request: web.Request) -> web.Response:
        """202 says that the transmitter has not confirmed it yet. It is sent until that happens."""
        remote = self._monitor(request).receiver.remote
        is_confirmed = await _is_done(remote.change(await _json_object(request)), _CONFIRMING_S)
        return web.json_response(remote.state(), status=200 if is_confirmed else 202)

    async def _take_still(self, request: web.Request) -> web.Response:
        monitor, asked = self._monitor(request), await _json_object(request)
        camera = asked.get("camera", request.query.get("camera"))
        coming = monitor.receiver.remote.still(_chosen("camera", camera, list(monitor.state()["cameras"])))
        if not await _is_done(coming, _STILL_S):
            raise web.HTTPGatewayTimeout(text=f"The still has not come in {_STILL_S:g} s.")
        still = coming.result()
        place = request.rel_url.with_name("still").with_query(dict(request.query) | {"camera": still.camera})
        facts = {"camera": still.camera, "number": still.number, "time_ns": still.time_ns, "bytes": len(still.jpeg)}
        return web.json_response(facts | {"url": str(place)}, status=201, headers={"Location": str(place)})

    async def _still(self, request: web.Request) -> web.Response:
        monitor = self._monitor(request)
        camera = _chosen("camera", request.query.get("camera"), list(monitor.state()["cameras"]))
        if not (still := monitor.receiver.remote.stills.get(camera)):
            raise web.HTTPNotFound(text="This camera has sent no still. Ask for one with POST /api/stills.")
        return web.Response(body=still.jpeg, content_type="image/jpeg", headers={"Semlink-Number": str(still.number)})

    async def _picture(self, request: web.Request) -> web.Response:
        monitor = self._monitor(request)
        if not (finished := await monitor.poll(_chosen("camera", request.query.get("camera"), monitor.camera_names))):
            raise web.HTTPNotFound(text="No picture of this camera has been finished yet.")
        _, jpeg = await asyncio.to_thread(finished.picture, int(request.query.get("view") == "right"))
        age_s = steady_time_s() - finished.stamp.captured_s
        headers = {"Semlink-Number": str(finished.stamp.number), "Semlink-Age": f"{age_s:.3f}"}
        return web.Response(body=jpeg, content_type="image/jpeg", headers=headers)

    async def _live(self, request: web.Request) -> web.WebSocketResponse:
        monitor = self._monitor(request)
        socket = web.WebSocketResponse(
            protocols=["semlink"], heartbeat=_HEARTBEAT_S, compress=False, max_msg_size=_MOST_SAID_BYTES
        )
        await socket.prepare(request)
        if len(self._sockets) >= MAX_VIEWERS:
            await socket.close(code=WSCloseCode.TRY_AGAIN_LATER, message=b"Too many pages are open")
            return socket
        self._sockets[socket] = monitor
        try:
            await Viewer(socket, monitor).run()
        finally:
            del self._sockets[socket]
        return socket

    def _monitor(self, request: web.Request) -> Monitor:
        monitors = {each.name or "": each for each in self._monitors()}
        return monitors[_chosen("stream", request.query.get("stream") if self._states else None, list(monitors))]

    async def _sampling(self, _: web.Application) -> AsyncIterator[None]:
        async def sample() -> None:
            while True:
                await asyncio.sleep(SAMPLE_INTERVAL_S)
                for monitor in (monitors := self._monitors()):
                    monitor.sample()
                await self._close_sockets(monitors)

        task = asyncio.create_task(sample())
        yield
        task.cancel()

    async def _close_sockets(self, kept: Sequence[Monitor]) -> None:
        """A page whose stream has been started again connects to the new one."""
        gone = [socket for socket, monitor in self._sockets.items() if monitor not in kept]
        closing = [asyncio.create_task(each.close(code=WSCloseCode.GOING_AWAY, drain=False)) for each in gone]
        if closing:
            await asyncio.wait(closing, timeout=SAMPLE_INTERVAL_S)


async def _json_object(request: web.Request) -> dict[str, Any]:
    """Whatever its content type says, since `curl -d` gives another."""
    try:
        found = json.loads(await request.read() or "{}")
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"The body is not JSON: {error}.") from error
    if not isinstance(found, dict):
        raise web.HTTPBadRequest(text='The body must be a JSON object, such as {"bitrate": "500k"}.')
    return found


async def _is_done(future: "Future[Any]", wait_s: float) -> bool:
    """It raises what the future does. Neither the time running out nor a client hanging up cancels it."""
    waited = asyncio.wrap_future(future)
    waited.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([waited], timeout=wait_s)
    if is_done := future.done():
        future.result()
    return is_done


def _chosen(kind: str, given: Any, names: Sequence[str]) -> str:
    """The only one needs no name."""
    if given is None and len(names) == 1:
        return names[0]
    if given in names:
        return str(given)
    known = f"The {kind}s are: {', '.join(map(repr, names)) or 'none yet'}."
    if given is None:
        raise web.HTTPBadRequest(text=f"Say which {kind}, with ?{kind}=NAME. {known}")
    raise web.HTTPNotFound(text=f"There is no {kind} {str(given)[:80]!r}. {known}")
