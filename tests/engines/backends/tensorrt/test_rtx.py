"""NVIDIA's real parser and builder, which need no GPU. The engines are built and never run."""

import subprocess
import sys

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
    model = onnx.load_from_string(bundle.graph("global_encoder", "fp32"))
    convolution = next(node for node in model.graph.node if node.op_type == "Conv")
    next(attribute for attribute in convolution.attribute if attribute.name == "group").i = 7
    bundle.write({graph_file("global_encoder", "fp32"): model.SerializeToString()})
    with pytest.raises(SemlinkError, match=r"TensorRT could not build global_encoder in fp32: .*Conv"):
        build(bundle, "rtx", precision="fp32")


@pytest.mark.long
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_fused_receiver_builds(bundle_copy, precision):
    """In a process of its own, since two builds of TensorRT cannot share one."""
    skip_without("tensorrt_rtx")
    script = """
import sys
from semlink.engines.backend import open_backend
backend = open_backend("tensorrt-rtx", *sys.argv[1:])
chain = backend.bundle.chains()["rebuild"]
print(backend.build(chain, backend.recipe(chain)).path.read_bytes()[1:4])
"""
    assert subprocess.check_output([sys.executable, "-c", script, bundle_copy, precision], text=True) == "b'trt'\n"
