"""The linear path of `edge`: which latents are sent, and with how much power. It follows SoftCast.

Sizes are levels, whole eighths of an octave. Only those integers choose what is sent, so any two machines agree.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..values.grid import LATENTS

Floats = NDArray[np.float32]

MEANS = 3
SHAPED = slice(MEANS, MEANS + 64)
"""The latents that the networks give gains to: nine in ten of those that are sent."""
LEVELS_PER_OCTAVE = 8
RINGS = 18
"""Half octaves of frequency in the spectrum of the blocks' means, enough for the largest view."""
KEY_LEVELS = 8
"""A latent in a key area counts as one twice as large, so its squared error counts four times."""
_MEAN_LEVELS = 2
"""The means' spectrum spans key areas and background alike."""
_LEVEL_OF_ONE = 16
_SPREADS = np.exp2((np.arange(256 + KEY_LEVELS) - _LEVEL_OF_ONE) / LEVELS_PER_OCTAVE).astype(np.float32)
MID_GREY = np.array([128 * LATENTS**0.5, 0, 0], np.float32)


def levels_of(energies: NDArray[np.floating]) -> NDArray[np.uint8]:
    levels = np.rint(LEVELS_PER_OCTAVE / 2 * np.log2(energies + 1e-9)) + _LEVEL_OF_ONE
    return levels.clip(0, 255).astype(np.uint8)


def to_spectrum(latents: Floats) -> Floats:
    """A copy in which each view's three planes of block means are replaced by their DCT."""
    return np.concatenate([_dct(latents[..., :MEANS] - MID_GREY, inverse=False), latents[..., MEANS:]], 3)


def mean_planes(spectrum: Floats) -> Floats:
    """The block means of a spectrum."""
    return _dct(spectrum[..., :MEANS], inverse=True) + MID_GREY


def dct_basis(length: int) -> Floats:
    cosines = np.cos(np.pi / length * np.outer(np.arange(length), np.arange(length) + 0.5))
    return (cosines / np.linalg.norm(cosines, axis=1, keepdims=True)).astype(np.float32)


def _dct(planes: Floats, *, inverse: bool) -> Floats:
    down, across = (dct_basis(length).T if inverse else dct_basis(length) for length in planes.shape[1:3])
    return np.moveaxis(down @ np.ascontiguousarray(np.moveaxis(planes, 3, 1)) @ across.T, 1, 3)


def _rings(rows: int, columns: int) -> NDArray[np.intc]:
    down, across = np.indices((rows, columns), np.int64)
    return np.frexp(((down * columns) ** 2 + (across * rows) ** 2) // min(rows, columns) ** 2)[1]


def group_energies(spectrum: Floats, side: int) -> Floats:
    """The mean square of each latent after the means, over squares of `side` blocks."""
    views, rows, columns, _ = spectrum.shape
    padding = (0, 0), (0, -rows % side), (0, -columns % side), (0, 0)
    energies = np.pad(np.square(spectrum[..., MEANS:]), padding, "edge")
    return energies.reshape(views, -1, side, energies.shape[2] // side, side, LATENTS - MEANS).mean((2, 4))


def nearest_classes(energies: Floats, table: NDArray[np.integer]) -> NDArray[np.uint8]:
    """A latent costs noise in proportion to the spread that is assumed, and power in inverse proportion."""
    spreads = _SPREADS[table]
    return (energies @ (1 / spreads).T + spreads.sum(1)).argmin(-1).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Description:
    """What a receiver must be told of a frame's spectrum."""

    side: int
    classes: NDArray[np.uint8]
    """[views, rows, columns], for each square of `side` blocks."""
    ring_levels: NDArray[np.uint8]
    """[RINGS, 3]."""

    @classmethod
    def of(cls, spectrum: Floats, table: NDArray[np.integer], side: int) -> "Description":
        rings, energies = _rings(*spectrum.shape[1:3]).ravel(), np.square(spectrum[..., :MEANS]).mean(0)
        sums = np.stack([np.bincount(rings, plane, RINGS) for plane in energies.reshape(-1, MEANS).T], 1)
        ring_levels = levels_of(sums / np.maximum(1, np.bincount(rings, minlength=RINGS))[:, None])
        return cls(side, nearest_classes(group_energies(spectrum, side), table), ring_levels)


class Allocation:
    """The `count` latents that matter most are sent, each with a power in proportion to its weighted spread."""

    def __init__(
        self, description: Description, table: NDArray[np.integer], key_mask: NDArray[np.bool_], count: int
    ) -> None:
        _, rows, columns = key_mask.shape
        classes = description.classes.repeat(description.side, 1).repeat(description.side, 2)[:, :rows, :columns]
        levels = np.pad(table.astype(np.int16), ((0, 0), (MEANS, 0)))[classes]
        levels[..., :MEANS] = description.ring_levels[_rings(rows, columns)]
        ranks = levels.copy()
        ranks[..., :MEANS] += _MEAN_LEVELS
        ranks[key_mask, MEANS:] += KEY_LEVELS
        at_least = np.bincount(ranks.ravel())[::-1].cumsum()[::-1]
        lowest = int(np.flatnonzero(at_least >= count)[-1])
        is_sent = ranks.ravel() > lowest
        # The places that are left go to latents of the lowest rank, evenly spread.
        tied, left = np.flatnonzero(ranks == lowest), count - np.count_nonzero(is_sent)
        is_sent[tied[np.arange(left) * len(tied) // left]] = True
        self.sent = np.flatnonzero(is_sent)
        """Indices into the flattened spectrum."""
        self.spreads: Floats = _SPREADS[levels]
        self.powers: Floats = _SPREADS[ranks.ravel()[self.sent]] / _SPREADS[lowest]
        """Of each latent that is sent, relative to the weakest."""

    def placed(self, values: NDArray[np.floating]) -> Floats:
        """One value for each latent that is sent, to a whole spectrum with zeros for the others."""
        spectrum = np.zeros(self.spreads.shape, np.float32)
        spectrum.ravel()[self.sent] = values
        return spectrum

    def strengths(self) -> Floats:
        """From 0 to 1, how much power each of the shaped latents has."""
        return np.ascontiguousarray(self.placed(self.powers / (self.powers + 3))[..., SHAPED])

    def block_errors(self, trust: Floats) -> Floats:
        """What the restorer is told. `trust` is the share of signal in each latent as it arrives."""
        trust = trust[..., MEANS:]
        errors = np.square(self.spreads[..., MEANS:]) * (1 - trust)
        total, is_sent = errors.sum(3) + 1e-6, trust > 0
        size, noise_share = np.sqrt(total / LATENTS), (errors * is_sent).sum(3) / total
        return np.stack([size, noise_share, is_sent.sum(3)], 3, dtype=np.float32)
