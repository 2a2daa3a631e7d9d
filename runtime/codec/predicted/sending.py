"""A pair to packet bodies of H.264, as planned."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from ....engines.runner import Runner
from ...support.threads import Aside
from ...values.frames import Image, StereoBoxes
from ...wire.packets import CUT_COUNTS, Body, Companion, Slices, Standing, packed_slices, sent_bytes
from ..concealment.trust import CutCounter
from ..plans import Option, Plan, Scene, Size
from ..protocol import Picture, Shot
from .h264.encoder import Encoder
from .h264.units import MAX_UNIT_BYTES, Unit
from .pictures import Scale
from .shrinking import shrink
from .survey import LOOKS_PER_S, Survey

_LEFT_MARGIN = 3
"""A right view hardly ever takes twice the bytes of its left."""


class PredictedEncoder:
    def __init__(self, runners: Mapping[str, Runner], views: int) -> None:
        self._runners, self._views, self._cuts = runners, views, CutCounter()
        self._survey: Survey | None = None
        self._encoder: Encoder | None = None
        self._standing: list[Companion] = []
        self._found: tuple[Shot, StereoBoxes, list[Companion]] | None = None
        """A shot may be coded twice, but is searched once."""

    def scene(self, view: Image, largest: Size | None, fps: float) -> Scene:
        if self._survey is None or self._survey.shape != view.shape:
            self._survey = Survey(view, self._views)
        return self._survey.scene(largest, fps)

    def encode(self, shot: Shot, plan: Plan) -> Picture:
        survey, option = cast("Survey", self._survey), cast("Option", plan.option)
        scale = cast("Scale", option.setting)
        if self._encoder is None or self._encoder.scale != scale:
            self._encoder = Encoder(scale, self._views)
        found = self._found if self._found and self._found[0] is shot else None
        finding = None if found else Aside(shot.find_boxes(runs_per_s=LOOKS_PER_S))
        planes = shrink(self._runners, (shot.left, shot.right)[: self._views], scale)
        if finding:
            found = self._found = shot, (boxes := finding.result()), shot.companions(boxes)
        assert found
        told, self._standing = self._standing, [each for each in found[2] if isinstance(each, Standing)]
        # Each holds until the next, and whoever joins late waits for a refresh anyway.
        companions = [each for each in found[2] if plan.refresh or each not in told]

        empty = Slices(round(2 * scale.factor), self._views, plan.refresh, cuts=self._cuts(planes[0].luma) % CUT_COUNTS)
        packet_bytes = sent_bytes([replace(empty, units=((0, 0, b""),))]) + plan.packet_extra_bytes
        fixed_bytes = sent_bytes(companions) + (self._views + plan.refresh) * packet_bytes
        unit_share = 1 - packet_bytes / MAX_UNIT_BYTES
        early: list[Body] = []

        def send_left(units: list[Unit]) -> None:
            """Only where that costs no further packet's header to speak of, and the right view is sure to fit."""
            bodies = _packed(empty, units, companions) if shot.send_early else []
            if shot.send_early and len(bodies) > 1 and _LEFT_MARGIN * sent_bytes(bodies) < plan.most_bytes:
                early.extend(bodies)
                shot.send_early(bodies)

        frame = self._encoder.encode(
            planes,
            found[1],
            max(1, (1 - plan.parity_share) * plan.share_bytes - fixed_bytes) * unit_share,
            refresh=plan.refresh,
            max_bytes=max(1, plan.most_bytes - fixed_bytes) * unit_share,
            key_qps=plan.key_qps,
            finest_qp=plan.finest_qp,
            on_left=send_left,
        )
        rest = [unit for unit in frame.units if unit.view or not early]
        bodies = early + _packed(empty, rest, [] if early else companions)
        parameters = tuple((unit.view, 0, unit.data) for unit in frame.units if not unit.macroblocks)
        if parameters and plan.parity_share and not plan.has_feedback and len(bodies) > 3:
            # A refresh is useless without them, and the next is long in coming.
            bodies.insert(len(bodies) // 2, replace(empty, units=parameters))
        is_surprised = sent_bytes(bodies) + len(bodies) * plan.packet_extra_bytes > plan.most_bytes
        survey.coded(shot.left, scale, frame, 1 / unit_share, fixed_bytes, is_surprised=is_surprised)
        return Picture(bodies, [], None, option.size, has_begun=bool(early))


def _packed(empty: Slices, units: Sequence[Unit], companions: Sequence[Companion]) -> list[Body]:
    return packed_slices(empty, [(unit.view, unit.macroblocks, unit.data) for unit in units], companions)
