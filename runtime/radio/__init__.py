"""The link as analogue symbols. The names in `__all__` are its public API; docs/radio.md describes them."""

from .channel import Channel
from .loops import pass_symbols, receive_symbols, transmit_symbols
from .transceivers import RadioReceiver, RadioTransmitter

__all__ = ["Channel", "RadioReceiver", "RadioTransmitter", "pass_symbols", "receive_symbols", "transmit_symbols"]
