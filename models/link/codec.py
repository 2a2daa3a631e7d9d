"""The stereo codec's networks, held together because a stream depends on all of them."""

from torch import nn

from .decoders import Fusion, GlobalDecoder, KeyDecoder
from .encoders import GlobalEncoder, KeyEncoder
from .spynet import SpyNet
from .transform import Analysis, Synthesis, Transform


class Codec(nn.Module):
    """As constructed it is the untrained linear path: a block DCT, to which every network adds zero."""

    def __init__(self) -> None:
        super().__init__()
        self.transform = Transform()
        self.global_encoder = GlobalEncoder()
        self.key_encoder = KeyEncoder()
        self.spynet = SpyNet()
        self.global_decoder = GlobalDecoder()
        self.key_decoder = KeyDecoder()
        self.fusion = Fusion()

    def stages(self) -> dict[str, nn.Module]:
        networks = {name: network for name, network in self.named_children() if name != "transform"}
        return {"analysis": Analysis(self.transform), "synthesis": Synthesis(self.transform), **networks}
