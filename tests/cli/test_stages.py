import pytest
from semlink.cli.main import app
from semlink.engines.bundle.bundle import open_parts
from semlink.runtime import SemlinkError
from support import semlink_here


def test_every_stage_of_the_bundle_is_listed_with_its_tensors_and_their_ranges():
    listed = {stage["name"]: stage for stage in semlink_here("stages")["stages"]}
    assert list(listed) == [name for bundle in open_parts().values() for name in bundle.stages()]
    assert (listed["spynet"]["side"], listed["spynet"]["int8_tolerance"]) == ("receiver", 0.5)
    (scores, _) = listed["proposer"]["outputs"]
    assert scores["shape"] == ["batch", "score_rows", "score_columns", 3]
    assert 0 <= scores["sample_range"][0] < scores["sample_range"][1] <= 1


@pytest.mark.parametrize("preset", ["edge", "paper", "diff-foley"])
def test_every_tensor_says_what_it_holds(preset):
    stages = semlink_here("stages", "--preset", preset)["stages"]
    assert stages
    assert [each["name"] for stage in stages for each in stage["inputs"] + stage["outputs"] if not each["holds"]] == []


def test_it_prints_them_and_names_a_preset_that_it_lacks(capsys):
    app(["stages", "--preset", "paper", "--part", "link"], standalone_mode=False)
    assert "spynet: link, on the receiver\n  in  global_latents: uint8 [batch," in capsys.readouterr().out
    with pytest.raises(SemlinkError, match="no preset 'diff-foley' for link"):
        semlink_here("stages", "--preset", "diff-foley", "--part", "link")
