"""Reading the YAML files that people type, with messages that name the line."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from ...common.errors import SemlinkError

_MAX_FILE_BYTES = 2**20
_NOTHING = ("", "~", "null", "Null", "NULL")


class YamlFile:
    """A list of entries such as cameras, under that word, with `defaults` for all. `page` is the manual's for it."""

    def __init__(self, path: Path, entry: str, page: str) -> None:
        self.path, self._entry = path, entry
        if not path.is_file():
            raise SemlinkError(f"There is no file {path}. {page} shows how to list {entry}s.")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise SemlinkError(f"{path} is over 1 MB, which is too large for a list of {entry}s.")
        try:
            # As nodes, which keep their lines and their repeats, and leave a name such as 007 or no as it was typed.
            document = yaml.compose(path.read_bytes(), yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise SemlinkError(
                f"{path}, line {line}, is not YAML: {error.problem}. Use plain spaces, and put single quotes around a "
                "value that starts with a brace, or holds a colon or a question mark."
            ) from error
        except (yaml.YAMLError, RecursionError) as error:
            raise SemlinkError(f"{path} is not YAML text. Save it as UTF-8.") from error
        if document is None:
            raise SemlinkError(f"{path} is empty. List the {entry}s under `{entry}s:`.")
        self._document: yaml.Node = document

    def entries(self, known: Sequence[str], most: int) -> list[tuple[yaml.Node, dict[str, yaml.Node]]]:
        """Each with its settings, and the defaults."""
        top = self._mapping(self._document, ("defaults", plural := f"{self._entry}s"))
        if not (isinstance(listed := top.get(plural), yaml.SequenceNode) and listed.value):
            raise SemlinkError(f"{self.path} lists no {self._entry}. Under `{plural}:`, start each with `- name:`.")
        if len(listed.value) > most:
            raise self.error(listed.value[most], f"there are {len(listed.value)} {plural}, and the limit is {most}.")
        defaults = self._mapping(top["defaults"], known) if "defaults" in top else {}
        return [(node, defaults | self._mapping(node, known)) for node in listed.value]

    def beside(self, name: str) -> Path:
        """A path in the file starts from the file's own folder."""
        return Path.home() / name[2:] if name.startswith("~/") else self.path.absolute().parent / name

    def error(self, node: yaml.Node, text: str) -> SemlinkError:
        return SemlinkError(f"{self.path}, line {node.start_mark.line + 1}: {text}")

    @contextmanager
    def blamed(self, node: yaml.Node) -> Iterator[None]:
        """Give that line to any error."""
        try:
            yield
        except SemlinkError as error:
            raise self.error(node, str(error)) from error

    def _mapping(self, node: yaml.Node, known: Sequence[str]) -> dict[str, yaml.Node]:
        if is_nothing(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, f"expected settings such as `{known[-1]}: ...`, with a space after the colon.")
        found: dict[str, yaml.Node] = {}
        for key, value in node.value:
            typed = key.value if isinstance(key, yaml.ScalarNode) else "?"
            name = re.sub(r"[- ]", "_", typed.lower())
            if name not in known:
                near = difflib.get_close_matches(name, known, 1)
                advice = f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(known)}."
                raise self.error(key, f"there is no setting {typed!r}. {advice}")
            if name in found:
                raise self.error(key, f"{name} is given twice. A new {self._entry} starts with a dash.")
            found[name] = value
        return found


def is_nothing(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NOTHING
