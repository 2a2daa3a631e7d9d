"""The options that name a link and guard it."""

from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import SemlinkError
from ...runtime.transport.links import is_udp

LINK_HELP = "udp://HOST:PORT, FILE.sem, or for a radio's symbols FILE.sigmf-data or FILE.sigmf."
KeyFileOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Encrypt and authenticate with this key, from `semlink keygen`.")
]
InsecureOption = Annotated[bool, typer.Option("--insecure", help="Talk to other machines with no key.")]
RatioOption = Annotated[float | None, typer.Option(help="Raw 24-bit bytes over bytes sent. Default: 30.")]
BitrateOption = Annotated[
    str | None, typer.Option(metavar="RATE", help="Bits a second, such as 1M, in place of --ratio.")
]
CodingOption = Annotated[
    str, typer.Option(help="independent, predicted, or auto: independent where the budget is rich.")
]
ExpectedLossOption = Annotated[
    float | None, typer.Option(help="The share of packets that parity is to make good, up to 0.4. 0 sends none.")
]
RosSendOption = Annotated[
    list[str] | None,
    typer.Option(metavar="/TOPIC[?reliable]", help="A ROS 2 topic to carry to the other end. Repeatable."),
]
RosReceiveOption = Annotated[
    list[str] | None,
    typer.Option(metavar="/TOPIC[:=/NAME]", help="A ROS 2 topic from the other end to publish here. Repeatable."),
]


def crossing_topics(link: str, send: list[str] | None, receive: list[str] | None) -> dict[str, list[str]]:
    """The keywords of `ros_topics`."""
    if (send or receive) and not is_udp(link):
        raise SemlinkError("ROS topics cross only a udp:// link. Leave out --ros-send and --ros-receive.")
    return {"send": send or [], "receive": receive or []}


def refuse_for_symbols(**options: object) -> None:
    """Takes the values of options that only packets have a use for."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise SemlinkError(f"--{name.replace('_', '-')} is for packets, and not for a radio's analogue symbols.")
