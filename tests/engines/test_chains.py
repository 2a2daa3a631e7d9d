import numpy as np
import onnx
import pytest
from semlink.engines.backends.cpu.backend import CpuBackend, OnnxRunner
from semlink.engines.backends.rewrites import fused
from semlink.engines.build.building import build
from semlink.engines.bundle.bundle import Bundle
from semlink.engines.chains import StagesInTurn
from semlink.engines.parts.link import REBUILD, REBUILD_BACKGROUND
from semlink.engines.runner import Runner


@pytest.fixture(scope="module")
def runners(int8):
    return int8.runners("receiver")


class NoFlow(Runner):
    def _run(self, inputs):
        views, rows, columns, _ = inputs["thumbnails"].shape
        return [np.zeros((views, rows // 2, columns // 2, 2), np.float32)]


def test_a_chain_takes_what_none_of_its_stages_makes(int8):
    assert {name: set(chain.input_names) for name, chain in int8.bundle.chains().items()} == {
        REBUILD: {"latents", "block_info", "step"},
        REBUILD_BACKGROUND: {"latents", "block_info", "step", "key_features"},
    }
    assert int8.bundle.chains("transmitter") == {}


def test_a_chain_loads_alone_and_names_a_missing_input(int8, runners):
    chain = int8.chain(REBUILD)
    np.testing.assert_equal(chain(int8.reference), runners.chains[REBUILD](int8.reference))
    with pytest.raises(ValueError, match="rebuild needs the tensor 'latents'"):
        chain({})


def test_a_replaced_stage_takes_part_in_the_new_chains_only(int8, runners):
    replaced = runners | {"spynet": NoFlow(runners["spynet"].stage, "fp32")}
    assert [each.chains[REBUILD](int8.reference)["flow_px"].any() for each in (replaced, runners)] == [False, True]


def test_the_time_of_a_chain_counts_once(int8, runners):
    runners.chains[REBUILD](int8.reference)
    assert runners.busy_s == sum(runner.busy_s for runner in runners.values()) > 0


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_built_chain_is_one_graph_that_gives_the_same_pixels(bundle_copy, precision):
    backend = CpuBackend(Bundle.open(bundle_copy), precision)
    for name, chain in backend.bundle.chains().items():
        in_turn = backend.chain(name)
        backend.build(chain)
        whole = backend.chain(name)
        assert (type(in_turn), type(whole)) == (StagesInTurn, OnnxRunner)
        np.testing.assert_equal(whole(backend.reference), in_turn(backend.reference))


def test_in_a_fused_chain_the_features_stay_in_eight_bits_and_one_layout(int8):
    chain = int8.bundle.chains()[REBUILD]
    models = {stage: onnx.load_from_string(int8.bundle.graph(stage.name, "int8")) for stage in chain.stages}
    nodes = fused(chain, models).graph.node
    assert not [name for node in nodes for name in node.output if name == "features" or "/features#" in name]


def test_a_chain_with_a_users_own_stage_is_not_fused(bundle_copy):
    bundle = Bundle.open(bundle_copy)
    bundle.manifest.user_stages = ["key_decoder"]
    assert list(build(bundle, "cpu", size=(64, 64), side="receiver").fused) == [REBUILD_BACKGROUND]
