"""The quality that stands beside a speed."""

import statistics
from collections.abc import Mapping

from ...runtime.support.psnr import psnr_db
from ...runtime.values.frames import Image
from ..clips import Clip, key_psnr_db, known_mean, stacked
from .results.report import Quality


def quality_of(clip: Clip, rebuilt: Mapping[int, Image], pair_bytes: float, *, untrained: bool) -> Quality:
    """`rebuilt` holds stacked pairs by their place in the clip, whose `vehicles` are the key areas."""
    pairs = [(place, stacked(clip.pairs[place]), image) for place, image in rebuilt.items()]
    boxes = clip.vehicles or [()] * len(clip.pairs)
    key_db = known_mean([key_psnr_db(original, image, boxes[place]) for place, original, image in pairs])
    return Quality(
        ratio=round(2 * clip.pairs[0].left.size / pair_bytes, 2),
        psnr_db=round(statistics.fmean(psnr_db(original, image) for _, original, image in pairs), 3),
        key_psnr_db=key_db and round(key_db, 3),
        untrained=untrained,
    )
