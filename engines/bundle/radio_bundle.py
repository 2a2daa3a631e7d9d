"""Only until its callers have switched to `Bundle.open(folder, RADIO)`."""

import os

from ..parts.link import LINK
from ..parts.radio import RADIO
from .bundle import Bundle


class RadioBundle(Bundle):
    @classmethod
    def open(cls, folder: str | os.PathLike[str] | None = None) -> "RadioBundle":  # type: ignore[override]
        opened = Bundle.open(folder, RADIO)
        return cls(opened.folder, opened.manifest)

    def link(self) -> Bundle:
        return self.sibling(LINK)
