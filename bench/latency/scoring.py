"""The quality that stands beside a speed."""

import statistics
from collections.abc import Mapping

from ...runtime.support.psnr import psnr_db
from ...runtime.values.frames import Image, box_mask
from ..clips import Clip, stacked
from .results.report import Quality


def quality_of(clip: Clip, rebuilt: Mapping[int, Image], pair_bytes: float, *, untrained: bool) -> Quality:
    """`rebuilt` holds stacked pairs by their place in the clip, whose `vehicles` are the key areas."""
    whole, key = [], []
    for place, image in rebuilt.items():
        pair = clip.pairs[place]
        whole.append(psnr_db(stacked(pair), image))
        if clip.vehicles and (mask := box_mask(clip.vehicles[place], *pair.left.shape[:2])).any():
            key.append(psnr_db(pair.left[mask], image[: len(mask)][mask]))
    return Quality(
        ratio=round(2 * clip.pairs[0].left.size / pair_bytes, 2),
        psnr_db=round(statistics.fmean(whole), 3),
        key_psnr_db=round(statistics.fmean(key), 3) if key else None,
        untrained=untrained,
    )
