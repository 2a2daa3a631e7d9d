from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.common.errors import SemlinkError
from semlink.runtime.codec.independent.entropy import EntropyTables, decode_patches, encode_patches
from semlink.runtime.values.grid import BANDS, LATENTS, scan
from semlink.runtime.wire.packets import MAX_CODED_BYTES, STEP_UNIT, Patch


def random_blocks(seed, rows, columns, spread):
    generator = np.random.default_rng(seed)
    grid = (2, rows, columns)
    sizes = spread * generator.random((*grid, 1)) / np.sqrt(np.arange(1, LATENTS + 1))
    latents = generator.laplace(0, sizes).clip(-3500, 3500).astype(np.float32)
    return latents, generator.uniform(0.5, 1.0, (*grid, BANDS)).astype(np.float32), generator.random(grid) < 0.3


def decoded(tables, patches, like):
    latents, block_info = np.full_like(like, np.nan), np.zeros((*like.shape[:3], 3), np.float32)
    decode_patches(tables, patches, latents, block_info)
    return latents, block_info


@given(
    seed=st.integers(0, 99),
    rows=st.integers(1, 14),
    columns=st.integers(1, 14),
    spread=st.sampled_from([0.0, 5, 200, 5000]),
    step=st.sampled_from([2, 16, 64, 2048]),
)
def test_the_receiver_gets_exactly_the_symbols_that_training_assumes(tables, seed, rows, columns, spread, step):
    torch = pytest.importorskip("torch")
    from semlink.training.link.codec import quantise

    latents, thresholds, key_mask = random_blocks(seed, rows, columns, spread)
    patches = encode_patches(tables, latents, thresholds, key_mask, (step * STEP_UNIT, step * STEP_UNIT // 2))
    rebuilt, block_info = decoded(tables, patches, latents)

    steps = np.where(key_mask, step / 2, step).astype(np.float32)[..., None]
    symbols = quantise(*map(torch.from_numpy, (latents, steps, thresholds))).numpy()
    np.testing.assert_array_equal(rebuilt, symbols * steps)
    counts = np.count_nonzero(symbols[..., 3:], 3)
    np.testing.assert_array_equal(block_info, np.stack([steps[..., 0], counts, key_mask], 3))
    assert max(len(patch.coded) for patch in patches) <= MAX_CODED_BYTES


def test_each_patch_decodes_alone(tables):
    latents, thresholds, key_mask = random_blocks(0, 12, 20, 300)
    patches = encode_patches(tables, latents, thresholds, key_mask, (160, 80))
    whole, _ = decoded(tables, patches, latents)
    assert len(patches) > 5
    for patch in patches:
        alone = np.full_like(latents, np.nan)
        present = decode_patches(tables, [patch], alone, np.zeros((*latents.shape[:3], 3), np.float32))
        np.testing.assert_array_equal(present, ~np.isnan(alone[..., 0]))
        assert present.sum() == patch.block_count
        np.testing.assert_array_equal(alone[present], whole[present])


@given(coded=st.binary(max_size=300), step=st.integers(16, 65535), patch_blocks=st.integers(1, 16))
def test_any_bytes_decode_to_bounded_blocks(tables, coded, step, patch_blocks):
    like = np.empty((2, 17, 18, LATENTS), np.float32)
    latents, _ = decoded(tables, [Patch(step, 16, patch_blocks, 0, 2 * 17 * 18, coded)], like)
    assert np.abs(latents).max() <= 4096 * step / STEP_UNIT


def test_values_that_are_not_finite_still_give_a_stream(tables):
    latents, thresholds, key_mask = random_blocks(0, 4, 4, 100)
    latents[0, 0, 0], latents[0, 1, 1], thresholds[1, 0, 0] = np.nan, -np.inf, np.nan
    rebuilt, _ = decoded(tables, encode_patches(tables, latents, thresholds, key_mask, (16, 16)), latents)
    assert np.isfinite(rebuilt).all()


def test_the_c_code_is_never_handed_memory_that_it_would_overrun(tables):
    latents, thresholds, key_mask = random_blocks(0, 4, 4, 100)
    with pytest.raises(ValueError, match="contiguous"):
        encode_patches(tables, latents[:, :3], thresholds, key_mask, (160, 80))
    patch = encode_patches(tables, latents, thresholds, key_mask, (160, 80))[0]
    with pytest.raises(ValueError, match="outside"):
        decoded(tables, [replace(patch, first_block=32)], latents)
    with pytest.raises(SemlinkError, match="damaged"):
        EntropyTables.from_arrays({"cdfs": np.minimum(tables.cdfs, 100), "weights": tables.weights})


@given(rows=st.integers(1, 30), columns=st.integers(1, 30), patch_blocks=st.integers(1, 16))
def test_the_scan_visits_each_block_once_and_after_its_neighbours(rows, columns, patch_blocks):
    order = scan(rows, columns, patch_blocks)
    assert sorted(order.block) == list(range(2 * rows * columns))
    for neighbours, offset in ((order.left, 1), (order.above, columns)):
        places = np.flatnonzero(neighbours >= 0)
        assert (neighbours[places] < places).all()
        assert (order.block[places] - order.block[neighbours[places]] == offset).all()


@pytest.mark.parametrize("spread", [0.0, 5, 5000])
def test_float16_latents_give_the_patches_of_the_same_values_in_float32(tables, spread):
    latents, thresholds, key_mask = random_blocks(0, 7, 9, spread)
    halves = latents.astype(np.float16)
    narrow, wide = (
        encode_patches(tables, each, thresholds, key_mask, (64, 32)) for each in (halves, halves.astype("f4"))
    )
    assert narrow == wide
