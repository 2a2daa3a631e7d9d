"""Counts in messages."""


def counted(count: int, one: str, several: str | None = None) -> str:
    """`several` is for words that take more than an s, such as a noun with its verb."""
    return f"{count} {one if count == 1 else several or one + 's'}"
