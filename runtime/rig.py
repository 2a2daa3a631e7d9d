"""Several cameras under one budget, and what their receiver asks of them. It owns no socket."""

import logging
import math
import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..common.errors import SemlinkError
from ..engines.backend import DEFAULT_BACKEND, Backend
from .steering.hints import HINTS
from .steering.remote import Messaging
from .steering.settings import (
    BITRATE,
    CAMERA_SETTINGS,
    SETTINGS,
    STATE,
    STILL,
    CameraSettings,
    Changes,
    State,
    merged,
    packed,
    parse_changes,
    unpacked,
)
from .steering.shares import Shares
from .steering.stills import still_bytes
from .stream.budget import LEAST_BITRATE
from .stream.networks import Endpoint, Networks
from .support.clock import steady_time_s
from .transmitter import Transmitter
from .values.frames import MAX_CAMERAS, StereoPair, check_camera_name
from .wire.ceiling import Ceiling
from .wire.messages import NEW_PEER, Message, Messenger
from .wire.outbound import Allowance

_SUMMED = ("frames", "bytes", "skipped_frames", "held_frames")
_log = logging.getLogger(__name__)


class Rig(Endpoint, Messaging):
    """Up to eight cameras that share `bitrate` and one set of networks. Each may be coded on a thread of its own."""

    def __init__(
        self,
        *,
        bitrate: float | str | None,
        coding: str = "auto",
        expected_loss: float | None = None,
        bundle: str | os.PathLike[str] | None = None,
        backend: str | Backend = DEFAULT_BACKEND,
        precision: str = "auto",
        clock: Callable[[], float] = steady_time_s,
    ) -> None:
        self.cameras: dict[str, Transmitter] = {}
        self.messages = Messenger(clock)
        self.steerable = True
        self.keeps_ceiling = True
        """Whether it holds all cameras to the bitrate in every second. A live link does that itself, by waiting."""
        self.link_report: dict[str, object] = {}
        self.malformed = 0
        self._shared: dict[str, Any] = {"bitrate": bitrate, "coding": coding, "expected_loss": expected_loss}
        self._shared |= {"bundle": bundle, "backend": backend, "precision": precision}
        self._lock, self._shares, self._ceiling = threading.RLock(), Shares(), Ceiling()
        self._steered: Changes = {}
        self._answer: tuple[int | None, str | None] = None, None
        """The revision of the receiver's latest settings, and why they were refused."""
        self._told: object = None
        self._owed_bytes: Counter[str] = Counter()
        """What each camera has yet to be charged of the link's own bytes, and to make room for."""
        self._stills_asked: set[str] = set()
        self._latest_shares: dict[str, float] = {}
        self._path_bps = math.inf

    @classmethod
    def of(cls, transmitter: "Transmitter | Rig", clock: Callable[[], float] = steady_time_s) -> "Rig":
        """One camera is a rig of one."""
        if isinstance(transmitter, Rig):
            return transmitter
        rig = cls(bitrate=transmitter.bitrate, clock=clock)
        rig.cameras[transmitter.camera], rig.link_report = transmitter, transmitter.link_report
        return rig

    @property
    def networks(self) -> Networks:  # type: ignore[override]
        return self._first.networks

    @property
    def bitrate(self) -> float | None:
        """The limit, which a receiver may only lower."""
        return self._first.bitrate

    @bitrate.setter
    def bitrate(self, bitrate: float | str) -> None:
        self.change({"bitrate": bitrate})

    @property
    def ceiling_bps(self) -> float | None:
        """The bitrate, as it is steered."""
        return min(filter(None, (self.bitrate, self._steered.get(BITRATE))), default=None)

    def add(self, name: str, *, weight: float = 1.0, paused: bool = False, **options: Any) -> Transmitter:
        """Add a camera. `options` are a transmitter's `fps`, `mono`, `size`, `regions`, `detector` and `classes`."""
        if check_camera_name(name).lower() in map(str.lower, self.cameras):
            raise SemlinkError(f"Two cameras are named {name!r}.")
        if len(self.cameras) == MAX_CAMERAS:
            raise SemlinkError(f"A rig has {MAX_CAMERAS} cameras at most.")
        check_shared_bitrate(self.bitrate if self.cameras else self._shared["bitrate"], len(self.cameras) + 1)
        own = {key: CAMERA_SETTINGS[key](value) for key, value in (("weight", weight), ("paused", paused))}
        shared: dict[str, Any] = self._shared | ({"bitrate": self.bitrate} if self.cameras else {})
        camera = Transmitter(**shared, **options, camera=name, beside=next(reversed(self.cameras.values()), None))
        camera.settings = replace(camera.settings, **own)
        self.cameras[name] = camera
        return camera

    def change(self, settings: Mapping[str, Any]) -> None:
        """Change its own settings, as a receiver would. Where a receiver has changed the same, that holds."""
        changes, defaults = parse_changes(settings), CameraSettings()
        with self._lock:
            self._state().model_copy(update={"bitrate_limit": None}).check(changes)
            for (name, key), value in changes.items():
                if name is not None:
                    value = getattr(defaults, key) if value is None else value
                    self.cameras[name].settings = replace(self.cameras[name].settings, **{key: value})
                elif value is not None:
                    for camera in self.cameras.values():
                        camera.bitrate = value

    def state(self) -> dict[str, Any]:
        """The settings that hold now, as JSON."""
        with self._lock:
            return self._state().public()

    def camera(self, name: str) -> Transmitter:
        if name not in self.cameras:
            raise SemlinkError(f"There is no camera {name!r}. Choose from {', '.join(map(repr, self.cameras))}.")
        return self.cameras[name]

    def encode(
        self,
        pair: StereoPair,
        allowance: Allowance,
        now_s: float,
        send_early: Callable[[list[bytes]], None] | None = None,
    ) -> list[bytes]:
        """Return the packets of a pair from the camera that it names. `now_s` is on a clock that all cameras share."""
        name, camera = pair.camera, self.camera(pair.camera)
        pair = camera.stamped(pair)
        self._send_still(pair)
        with self._lock:
            settings, ceiling_bps = self._settings(name), self.ceiling_bps
            self._path_bps = allowance.rate_bps
            self._shares.note_frame(name, now_s, 1 / camera.fps, camera.need)
            share = self._charge(self._owed_bytes, allowance.spent_bytes, now_s).get(name, 0.0)
            owed_bytes = self._owed_bytes.pop(name, 0)
            is_bound = self.keeps_ceiling and len(self.cameras) > 1
            room_bytes = self._ceiling.room(now_s) * ceiling_bps / 8 if ceiling_bps and is_bound else math.inf
        if not share:
            camera.budget.bytes += owed_bytes
            return []
        own = _part(allowance, camera.stream_id, share)
        if ceiling_bps and camera.bitrate:
            camera.budget.bitrate = share * ceiling_bps
        elif ceiling_bps:
            own = replace(own, rate_bps=min(own.rate_bps, ceiling_bps))
        camera.budget.follow(replace(own, spent_bytes=owed_bytes))
        packets = camera.code(pair, settings, room_bytes, send_early)
        if ceiling_bps and is_bound:
            with self._lock:
                self._ceiling.spend(now_s, 8 * camera.budget.cost_bytes(packets) / ceiling_bps)
        return packets

    def poll(self, timeout_s: float = 0.0) -> None:
        """Heed what the receiver has sent, or wait this long for that. Then tell it of any change."""
        for message in self.messages.take(timeout_s, reserved=True):
            with self._lock:
                try:
                    self._heed(message)
                except SemlinkError:
                    self.malformed += 1
        with self._lock, suppress(SemlinkError):  # The next call tries again.
            cameras = [(each.settings, each.source_size) for each in self.cameras.values()]
            if self.messages.peer and (news := (self._answer, self.bitrate, cameras)) != self._told:
                self.messages.send(STATE, packed(self._state().model_dump()))
                self._told = news

    def leave_link(self, spent_bytes: int) -> None:
        """Take the last of the link's own bytes, and go back to its own settings."""
        with self._lock:
            self._first.budget.bytes += spent_bytes + sum(self._owed_bytes.values())
            self._owed_bytes.clear()
            self._shares, self._ceiling = Shares(), Ceiling()
            self._forget_receiver()
            for camera in self.cameras.values():
                camera.budget.bitrate = camera.bitrate

    def report(self) -> dict[str, object]:
        cameras = {
            name: camera.own_report() | {"share": round(self._latest_shares.get(name, 0), 3)}
            for name, camera in self.cameras.items()
        }
        sums = {key: sum(own[key] for own in cameras.values()) for key in _SUMMED}
        return {**super().report(), **sums, "cameras": cameras, **self.link_report}

    @property
    def _first(self) -> Transmitter:
        if not self.cameras:
            raise SemlinkError("The rig has no camera. Add one.")
        return next(iter(self.cameras.values()))

    def _settings(self, name: str) -> CameraSettings:
        steered = {key: value for (own, key), value in self._steered.items() if own == name}
        return replace(self.cameras[name].settings, **steered)

    def _state(self) -> State:
        return State(
            steerable=self.steerable,
            bitrate=self.ceiling_bps,
            bitrate_limit=self.bitrate,
            least_bitrate=sum(camera.least_bitrate for camera in self.cameras.values()),
            cameras={name: camera.state(self._settings(name)) for name, camera in self.cameras.items()},
            revision=self._answer[0],
            refusal=self._answer[1],
        )

    def _charge(self, owed: Counter[str], size_bytes: int, now_s: float) -> dict[str, float]:
        """Share out bytes that belong to no camera, and return the shares."""
        weights = {name: own.weight for name in self.cameras if not (own := self._settings(name)).paused}
        bitrate = min(self.ceiling_bps or math.inf, self._path_bps)
        self._latest_shares = shares = self._shares.at(now_s, weights, bitrate)
        parts = {name: int(share * size_bytes) for name, share in shares.items()}
        owed.update(parts)
        owed[next(iter(shares or self.cameras))] += size_bytes - sum(parts.values())
        return shares

    def _send_still(self, pair: StereoPair) -> None:
        if pair.camera in self._stills_asked:
            self._stills_asked.discard(pair.camera)
            data = still_bytes(pair.camera, pair.number or 0, pair.time_ns or 0, pair.left)
            try:
                self.messages.send(STILL, data, bulk=True)
            except SemlinkError:  # Other stills fill the way, so a later frame is taken.
                self._stills_asked.add(pair.camera)

    def _forget_receiver(self) -> None:
        self._steered, self._answer, self._told = {}, (None, None), None
        self._stills_asked.clear()

    def _heed(self, message: Message) -> None:
        name, data = message.name, message.data
        if name == NEW_PEER:
            self._forget_receiver()
        elif name == SETTINGS:
            self._steer(unpacked(data))
        elif not self.steerable:
            return
        elif name == STILL:
            self._stills_asked.add(self.camera(data.decode(errors="replace")).camera)
        elif name.startswith(HINTS):
            self.camera(name.removeprefix(HINTS)).hints.push(data)

    def _steer(self, asked: object) -> None:
        """All of the settings are used, or none."""
        if not (isinstance(asked, list) and len(asked) == 2 and isinstance(asked[0], int) and 0 <= asked[0] < 2**53):
            raise SemlinkError("The settings are malformed.")
        try:
            (state := self._state()).check_steerable()
            steered = merged({}, parse_changes(asked[1]))
            # What it has taken before stays good, even if its own limit or a view's size has changed since.
            state.check({place: each for place, each in steered.items() if each != self._steered.get(place)})
        except SemlinkError as error:
            self._answer = asked[0], str(error)[:2000]
            return
        _log.info("The receiver's settings are now %s.", asked[1])
        self._steered, self._answer = steered, (asked[0], None)


def check_shared_bitrate(bitrate: float | str | None, cameras: int) -> None:
    if bitrate is None:
        raise SemlinkError("A rig's cameras share a bitrate. Give --bitrate.")
    if parse_changes({"bitrate": bitrate})[BITRATE] < (least := cameras * LEAST_BITRATE):
        raise SemlinkError(f"So many cameras need a bitrate of {least / 1e3:.0f}k or more.")


def _part(allowance: Allowance, stream_id: int, share: float) -> Allowance:
    return replace(
        allowance,
        rate_bps=share * allowance.rate_bps,
        draining_bps=share * allowance.draining_bps,
        wants_refresh=stream_id in allowance.refresh_ids,
        wants_refresh_soon=stream_id in allowance.soon_refresh_ids,
    )
