"""Addresses without their secrets. Cameras and servers take those before the host, in the path and in the query."""

import os
import re

# A `Path` made of a URL has only one slash left.
_URL = re.compile(r"([a-z][a-z0-9+]{1,15}):/{1,2}(.*)", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"((?:\[[\w:.%]*\]|[\w.*-]*)(?::\d*)?)(?:([/?#;&])(.*))?", re.DOTALL)
_ADDRESS_IN_TEXT = re.compile(
    r"(?<![\w+])(?:[a-z][a-z0-9+]{1,15}:/|[\w.%-]{1,64}:[^\s/]{1,256}@)\S*?(?=[.,:;)'\"]{0,4}(?:\s|$))", re.IGNORECASE
)
_EXAMPLE = re.compile(r"(?:[\w+]+://)?(?:USER:PASSWORD@)?HOST(?::PORT|:\d+)?(?:[/?]\S*)?")


def split_url(name: str) -> tuple[str, str]:
    """Return the scheme in lower case and what follows its slashes. A name that is no URL has the scheme ''."""
    return (found[1].lower(), found[2]) if (found := _URL.fullmatch(name)) else ("", name)


def printable_address(name: str | os.PathLike[str]) -> str:
    """Return a URL with only its scheme, host and port left, and a file's name as it is."""
    scheme, rest = split_url(os.fspath(name))
    if scheme in ("file", "v4l2", "ros2") or not (scheme or re.match(r"[^/]*:.*@", rest, re.DOTALL)):
        return os.fspath(name)
    start = f"{scheme}://" if scheme else ""
    login, at, place = rest.rpartition("@")
    # After any of these marks, the @ may be part of a token, and what follows it no host.
    if re.search("[/?=]", login) or not (found := _HOST.fullmatch(place)):
        return f"{start}***"
    return start + "***@" * len(at) + found[1] + (found[2] or "") + "***" * bool(found[3])


def without_secrets(text: str) -> str:
    """Apply `printable_address` to each address in a message, except examples whose host is the word HOST."""
    return _ADDRESS_IN_TEXT.sub(
        lambda found: found[0] if _EXAMPLE.fullmatch(found[0]) else printable_address(found[0]), text
    )
