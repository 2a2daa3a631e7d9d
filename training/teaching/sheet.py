"""A sheet of pictures that shows what the teacher labelled and what the student finds."""

from collections.abc import Sequence
from dataclasses import dataclass

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import PIL.ImageOps

from ...runtime.values.frames import Box, Image
from ..detector.labels import UNSURE

_COLUMNS, _WIDTH_PX, _TEXT_PX, _GAP_PX = 3, 520, 15, 6
_TEACHER, _STUDENT, _UNSURE = "#ffd028", "#28e0ff", "#b0b0b0"


@dataclass(frozen=True, eq=False)
class Shown:
    image: Image
    taught: Sequence[Box]
    found: Sequence[Box]
    was_seen: bool


def sheet_of(pictures: Sequence[Shown]) -> PIL.Image.Image:
    font, line_px = PIL.ImageFont.load_default(_TEXT_PX), _TEXT_PX + _GAP_PX
    height_px = max(round(_WIDTH_PX * min(1.0, each.image.shape[0] / each.image.shape[1])) for each in pictures)
    across, down = _WIDTH_PX + _GAP_PX, height_px + line_px + _GAP_PX
    sheet = PIL.Image.new("RGB", (_COLUMNS * across, 2 * line_px + down * -(-len(pictures) // _COLUMNS)), "#181818")
    pen = PIL.ImageDraw.Draw(sheet)
    legend = ("Teacher's labels", _TEACHER), ("Student's key areas", _STUDENT), ("Too faint to learn from", _UNSURE)
    for column, (text, colour) in enumerate(legend):
        pen.text((column * across + _GAP_PX, _GAP_PX), text, colour, font)
    for number, each in enumerate(pictures):
        x, y = number % _COLUMNS * across + _GAP_PX // 2, 2 * line_px + number // _COLUMNS * down
        pen.text((x, y), "Learnt from" if each.was_seen else "Never seen by the student", "white", font)
        tile = PIL.ImageOps.contain(PIL.Image.fromarray(each.image), (_WIDTH_PX, height_px))
        own, scale = PIL.ImageDraw.Draw(tile), tile.width / each.image.shape[1]
        for boxes, colour in ((each.taught, _TEACHER), (each.found, _STUDENT)):
            for box in boxes:
                x0, y0, x1, y1 = (edge * scale for edge in box.corners)
                own.rectangle((x0, y0, x1, y1), outline=_UNSURE if box.label == UNSURE else colour, width=2)
                if box.label != UNSURE:
                    place = max(x0, 0) + 3, y0 + 1 if colour == _TEACHER else min(y1, tile.height) - line_px
                    own.text(place, box.label, colour, font, stroke_width=1, stroke_fill="black")
        sheet.paste(tile, (x, y + line_px))
    return sheet
