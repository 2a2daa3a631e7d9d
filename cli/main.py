"""The `semlink` command."""

import logging
import sys
from collections import deque
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

from typer import Exit, Option, Typer

from ..common.errors import SemlinkError
from . import bench, build, calibration, channel, demo, export, foley, receive, serve, setting_up, training, transmit
from .console import say, show
from .eval import parts, quality, serving, sound, task
from .options import grouped

app = Typer(
    help="A stereo video link that spends its bits on the objects, and generates sound at the receiver.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
command: Callable[..., None]
for command in (demo.demo, transmit.transmit, receive.receive, serve.serve, channel.channel):
    app.command()(grouped(command))
app.command()(setting_up.keygen)
app.command(cls=foley.FoleyCommand)(grouped(foley.foley))
for command in (training.teach, training.train, setting_up.stages, export.export):
    app.command()(grouped(command))
for command in (calibration.calibrate, build.build, calibration.verify, setting_up.doctor):
    app.command()(grouped(command))
evaluate = Typer(help="Measure quality. These are the commands behind the published figures.", no_args_is_help=True)
for command in (quality.quality, task.task, quality.loss, task.ap, quality.channel, sound.sound, serving.serving):
    evaluate.command()(grouped(command))
for command in (serving.page, parts.planner, parts.detector, parts.ablation, parts.flow, serving.batching):
    evaluate.command()(grouped(command))
app.add_typer(evaluate, name="eval")
app.add_typer(bench.app, name="bench")


def _show_version(wanted: bool) -> None:
    if wanted:
        show(f"semlink {version('semlink')}")
        raise Exit


@app.callback()
def _before_any_command(
    _: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    pass


class _Warnings(logging.Handler):
    """A command may make many transmitters, and each would repeat the warning of the one before."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._recent: deque[str] = deque(maxlen=4)

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._recent:
            self._recent.append(message)
            say(f"Warning: {message}")


def main() -> None:
    logging.getLogger("semlink").addHandler(_Warnings())
    try:
        app()
    except SemlinkError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error.strerror or error}.")
        sys.exit(1)
