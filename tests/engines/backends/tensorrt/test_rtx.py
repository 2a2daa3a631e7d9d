"""NVIDIA's real parser and builder, which need no GPU. The engines are built and never run."""

import onnx
import pytest
from semlink.common.errors import SemlinkError
from semlink.engines.build.building import build
from semlink.engines.bundle.bundle import Bundle, graph_file
from semlink.engines.parts.link import EDGE_STAGES
from support import built_with_rtx, skip_without


@pytest.mark.long
def test_every_stage_of_edge_builds_in_fp32(bundle_copy):
    assert built_with_rtx(bundle_copy, "fp32") == list(EDGE_STAGES)


@pytest.mark.long
def test_a_graph_that_the_real_parser_refuses_gives_one_message(bundle_copy):
    skip_without("tensorrt_rtx")
    bundle = Bundle.open(bundle_copy)
    model = onnx.load_from_string(bundle.graph("detector", "fp32"))
    convolution = next(node for node in model.graph.node if node.op_type == "Conv")
    next(attribute for attribute in convolution.attribute if attribute.name == "group").i = 7
    bundle.write({graph_file("detector", "fp32"): model.SerializeToString()})
    with pytest.raises(SemlinkError, match=r"TensorRT could not build detector in fp32: .*Conv"):
        build(bundle, "rtx", precision="fp32")
