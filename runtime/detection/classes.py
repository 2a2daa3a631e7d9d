"""Which of a detector's classes are key areas, and the weight of each."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from ...common.errors import SemlinkError
from ..values.frames import MAX_LABEL_BYTES, MAX_WEIGHT, MIN_WEIGHT

ClassChoice = str | Mapping[str, float] | Sequence[str]
"""As "forklift:4,pallet", {"forklift": 4, "pallet": 1} or ["forklift:4", "pallet"]."""
ALL_CLASSES = "all"

_COCO_CLASSES, _COCO_START = 80, ["person", "cyclist", "vehicle"]
_MOST_LISTED = 80
_ROAD_USERS = {
    **dict.fromkeys(("car", "van", "truck", "bus", "vehicle"), "vehicle"),
    **dict.fromkeys(("person", "pedestrian", "person_sitting"), "person"),
    **dict.fromkeys(("bicycle", "motorcycle", "motorbike", "cyclist"), "cyclist"),
}


@dataclass(frozen=True)
class Classes:
    used: dict[str, float]
    """With their weights."""
    left_out: list[str]

    def __str__(self) -> str:
        used = _listed([name if weight == 1 else f"{name} (weight {weight:g})" for name, weight in self.used.items()])
        return f"Classes used: {used or 'none'}." + (f" Left out: {_listed(self.left_out)}." if self.left_out else "")


def road_user(label: str) -> str | None:
    """The shipped detector's class for another detector's: "vehicle" for "Truck"."""
    return _ROAD_USERS.get(label.lower())


def label_of(name: str) -> str:
    """As much of a class's name as a box can carry."""
    return name.encode()[:MAX_LABEL_BYTES].decode(errors="ignore")


def choose_classes(names: Iterable[str], choice: ClassChoice | None, left_out: Collection[str] = ()) -> Classes:
    """By default, of COCO's classes only road users count, and of any other set all but those `left_out`."""
    known = list(dict.fromkeys(names))
    if choice is None:
        is_coco = len(known) == _COCO_CLASSES and [road_user(name) for name in known[:3]] == _COCO_START
        used = {name: 1.0 for name in known if (road_user(name) if is_coco else name not in left_out)}
    elif choice == ALL_CLASSES:
        used = dict.fromkeys(known, 1.0)
    else:
        used = {}
        for asked, weight in _entries(choice, known):
            if (name := _known_name(asked, known)) in used:
                raise SemlinkError(f"The class {name!r} is chosen twice.")
            used[name] = _checked_weight(name, weight)
        # An empty mapping is how a running link is told to favour no class.
        if not (used or isinstance(choice, Mapping)):
            raise SemlinkError("No class is chosen. To do without the detector, use --detector none.")
    return Classes(used, [name for name in known if name not in used])


def _entries(choice: ClassChoice, known: Sequence[str]) -> list[tuple[object, object]]:
    if isinstance(choice, Mapping):
        return list(choice.items())
    parts = choice.split(",") if isinstance(choice, str) else choice
    if not (isinstance(parts, Sequence) and all(isinstance(part, str) for part in parts)):
        raise SemlinkError(f'classes must be text such as "forklift:4,pallet", or a mapping; got {choice!r}.')
    texts = filter(None, map(str.strip, parts))
    return [(text, 1) if text in known or ":" not in text else text.rpartition(":")[::2] for text in texts]


def _known_name(asked: object, known: Sequence[str]) -> str:
    """Case does not matter unless it tells two classes apart, and an underscore stands for a space."""
    if isinstance(asked, str) and asked in known:
        return asked
    plain = {_plain(name): name for name in reversed(known)}
    if (text := _plain(str(asked))) in plain:
        return plain[text]
    guess = "".join(f" Did you mean {plain[close]!r}?" for close in get_close_matches(text, plain, 1))
    raise SemlinkError(f"The detector has no class {asked!r}.{guess} Its classes are {_listed(known)}.")


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _checked_weight(name: str, given: object) -> float:
    try:
        weight = float(str(given))
    except ValueError:
        weight = 0.0
    if not MIN_WEIGHT <= weight <= MAX_WEIGHT:
        raise SemlinkError(
            f"The weight of {name} must be a number from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}; got {given!r}."
        )
    return weight


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
