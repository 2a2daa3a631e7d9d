"""The names of classes, as they travel beside boxes that refer to them by number."""

from collections.abc import Iterable, Sequence

from ..values.frames import LABELS, Box


def numbered_labels(boxes: Iterable[Box]) -> list[str]:
    """The four that every receiver knows, and then these boxes' others."""
    return list(dict.fromkeys([*LABELS, *(box.label for box in boxes)]))


def label_bytes(labels: Sequence[str]) -> bytes:
    """Each name past the known four, after its length."""
    return b"".join(bytes([len(name)]) + name for name in map(str.encode, labels[len(LABELS) :]))


def parse_labels(data: bytes, count: int) -> tuple[list[str], bytes]:
    """Return `count` labels, the known four among them, and the bytes that follow."""
    labels = list(LABELS)
    for _ in range(count - len(LABELS)):
        labels.append(data[1 : 1 + data[0]].decode())
        data = data[1 + data[0] :]
    return labels, data
