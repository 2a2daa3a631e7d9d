"""How much detection survives each coder: every pair through each of them, before each judge."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...common.progress import progress
from ...engines.backend import Backend
from ...runtime.objects import Finder, Object3D
from ...runtime.values.frames import Image, StereoPair
from ..clips import Clip, Score, score, stacked, stacked_boxes, vehicle_boxes
from ..peers import VIDEO_PEERS, WITH_REGIONS, at_size, chosen_peers, peer_for, regions_gain
from ..rate import Rate
from .ap.precision import DIFFICULTIES, Objects
from .cached import Encodings
from .scores import Scorer, Verdict, is_moderate_car
from .sets import LabelledSet, right_labels

SOURCE, LINK = "Uncompressed", "semlink"
USUAL_PEERS = ("JPEG", "JPEG 2000", "x265", "x265 with regions")
Case = tuple[str, float]
"""A coder, and the ratio that was asked for."""
SOURCE_CASE: Case = (SOURCE, 1.0)
SIZE_TOLERANCE = 0.03
_MAX_SAMPLES = 3
_SAMPLE_WIDTH_PX, _SAMPLE_HEIGHT_PX = 300, 130


class Coders:
    def __init__(
        self, backend: Backend, rates: Mapping[float, Rate], peers: Sequence[str], cache: Path | None, **settings: Any
    ) -> None:
        """Each rate goes by the ratio that it amounts to. `settings` are the transmitter's."""
        self.rates, self._settings = dict(sorted(rates.items())), settings
        self._peers, self._backend, self._cache = chosen_peers(peers), backend, cache
        self.cases = [SOURCE_CASE, *((name, ratio) for ratio in self.rates for name in (LINK, *self._peers))]

    def deliver(self, clip: Clip) -> Iterator[tuple[int, list[Image]]]:
        """For each case in turn, its bytes and its stacked pairs."""
        originals = clip.stacked()
        tried = {name: Encodings(originals, clip.fps, self._cache, name) for name in self._peers}
        yield sum(image.size for image in originals), originals
        for rate in self.rates.values():
            frames, sent_bytes = rate.send(clip, self._backend, **self._settings)
            regions = list(map(stacked_boxes, frames))
            yield sent_bytes, list(map(stacked, frames))
            for name in self._peers:
                peer = peer_for(name, originals, sent_bytes, regions)
                if name == "x265":
                    # With no regions, this only smooths the steps in which its size moves.
                    peer = VIDEO_PEERS[name].with_regions([()] * len(originals), 1).peer
                if name in WITH_REGIONS:
                    about = name, regions_gain(originals, sent_bytes), [[box.corners for box in own] for own in regions]
                    tried[name] = Encodings(originals, clip.fps, self._cache, about)
                coded = at_size(peer, originals, clip.fps, sent_bytes, tried[name])
                yield coded.size_bytes, coded.decode()


@dataclass(frozen=True)
class Judge:
    name: str
    find: Finder
    sure_score: float
    """From this up, a finding counts car by car. AP uses them all."""
    ratios: Collection[float] | None = None
    """A slow judge may sit only at some."""


@dataclass(frozen=True)
class TaskRow:
    coder: str
    asked_ratio: float
    rate: Rate | None
    """What was asked for, or None for the source."""
    size_bytes: int
    ratio: float
    equal_bytes: bool
    """False where a peer could not come near semlink's bytes."""
    quality: Score | None
    verdicts: dict[str, Verdict]

    def as_json(self) -> dict[str, object]:
        asked = {"coder": self.coder, "asked_ratio": self.asked_ratio, "asked_bitrate": self.rate and self.rate.bitrate}
        sent = {"bytes": self.size_bytes, "ratio": self.ratio, "equal_bytes": self.equal_bytes}
        return {**asked, **sent, "quality": self.quality, "judges": self.verdicts}


@dataclass(eq=False)
class Sample:
    """A window that the report shows. It is chosen from the labels alone, so that no coder's result has a say."""

    name: str
    labels: Objects
    x0: int = 0
    y0: int = 0
    pictures: dict[Case, Image] = field(default_factory=dict)
    findings: dict[Case, Sequence[Object3D]] = field(default_factory=dict)

    def keep(self, case: Case, view: Image, found: Sequence[Object3D]) -> None:
        """The window is centred on the smallest car, which a codec is likeliest to lose."""
        cars = [label.corners for label in self.labels if is_moderate_car(label)]
        x0, y0, x1, y1 = min(cars, key=lambda corners: corners[3] - corners[1], default=(0, 0, *view.shape[1::-1]))
        self.x0 = max(0, min(int(x0 + x1 - _SAMPLE_WIDTH_PX) // 2, view.shape[1] - _SAMPLE_WIDTH_PX))
        self.y0 = max(0, min(int(y0 + y1 - _SAMPLE_HEIGHT_PX) // 2, view.shape[0] - _SAMPLE_HEIGHT_PX))
        self.pictures[case] = view[self.y0 : self.y0 + _SAMPLE_HEIGHT_PX, self.x0 : self.x0 + _SAMPLE_WIDTH_PX].copy()
        self.findings[case] = found


@dataclass(frozen=True, eq=False)
class TaskResult:
    folders: dict[str, int]
    """Each with its count of pairs."""
    cars: dict[str, int]
    """The labels of each difficulty."""
    iou: float
    judges: Sequence[Judge]
    rows: list[TaskRow]
    samples: list[Sample]


@dataclass
class _Evidence:
    size_bytes: int = 0
    scores: list[Score] = field(default_factory=list)
    findings: dict[str, list[list[Object3D]]] = field(default_factory=lambda: defaultdict(list))


def run_trial(sets: Sequence[LabelledSet], coders: Coders, judges: Sequence[Judge], iou: float) -> TaskResult:
    """The first judge's findings are the ones that the samples show."""
    evidence, samples = {case: _Evidence() for case in coders.cases}, list[Sample]()
    labels, right = [own for each in sets for own in each.labels], list[Objects | None]()
    done, total = 0, len(labels) * len(coders.cases)
    for each in sets:
        shown = int(np.argmax([sum(map(is_moderate_car, own)) for own in each.labels]))
        samples.append(Sample(f"{each.folder}, frame {each.names[shown]}", each.labels[shown]))
        for places, clip in each.runs():
            own_labels = each.labels[places.start : places.stop]
            right += map(right_labels, own_labels, clip.pairs)
            for case, (size_bytes, pictures) in zip(coders.cases, coders.deliver(clip), strict=True):
                progress(f"{each.folder}: {case[0]}" + f" at {case[1]:.0f}x" * (case != SOURCE_CASE), done, total)
                evidence[case].size_bytes += size_bytes
                for picture, pair, own in zip(pictures, clip.pairs, own_labels, strict=True):
                    _examine(case, picture, pair, own, judges, evidence[case])
                if shown in places:
                    left = np.vsplit(pictures[shown - places.start], 2)[0]
                    samples[-1].keep(case, left, evidence[case].findings[judges[0].name][shown - places.stop])
                done += len(places)
    progress("Resampling the frames", done, total)
    source = evidence[SOURCE_CASE]
    scorers = {each.name: Scorer(labels, right, source.findings[each.name], iou, each.sure_score) for each in judges}
    cars = [label for own in labels for label in own if label.kind == "car"]
    return TaskResult(
        {str(each.folder): len(each.names) for each in sets},
        {name: sum(map(difficulty.admits, cars)) for name, difficulty in DIFFICULTIES.items()},
        iou,
        judges,
        [_row(case, coders.rates.get(case[1]), evidence, scorers) for case in coders.cases],
        samples[:_MAX_SAMPLES],
    )


def _examine(
    case: Case, picture: Image, pair: StereoPair, labels: Objects, judges: Sequence[Judge], evidence: _Evidence
) -> None:
    if case != SOURCE_CASE:
        evidence.scores.append(score([stacked(pair)], [picture], [vehicle_boxes(labels)]))
    for judge in judges:
        if case == SOURCE_CASE or judge.ratios is None or case[1] in judge.ratios:
            # Copies, since a user's finder may draw on its views.
            left, right = np.vsplit(picture.copy(), 2)
            evidence.findings[judge.name].append(judge.find(left, right, pair.calibration))


def _row(case: Case, rate: Rate | None, evidence: dict[Case, _Evidence], scorers: dict[str, Scorer]) -> TaskRow:
    own = evidence[case]
    sent_bytes = evidence.get((LINK, case[1]), own).size_bytes
    return TaskRow(
        *case,
        rate,
        own.size_bytes,
        evidence[SOURCE_CASE].size_bytes / own.size_bytes,
        abs(own.size_bytes / sent_bytes - 1) <= SIZE_TOLERANCE,
        Score.mean(own.scores) if own.scores else None,
        {name: scorers[name].verdict(findings) for name, findings in own.findings.items()},
    )
