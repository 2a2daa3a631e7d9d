"""Files in the layout of Diff-Foley's checkpoints, with stand-in weights, and the vectors that those must give."""

import json
import math
import zlib

import numpy as np
import pytest
import torch
from support import ROOT

FACTS = ROOT.parent / "shared" / "diff-foley"
needs_vectors = pytest.mark.skipif(not FACTS.is_dir(), reason="needs the keys and vectors in ../shared/diff-foley")
CAVP, LDM, CLASSIFIER = "cavp_epoch66.ckpt", "ldm_epoch240.ckpt", "double_guidance_classifier.ckpt"
_TABLES = {CAVP: ("cavp_video", "cavp_audio"), LDM: ("unet", "vae", "cond_embedder"), CLASSIFIER: ("classifier",)}


def key_table(name):
    return [line.split("\t") for line in (FACTS / "keys" / f"{name}.tsv").read_text().splitlines()[1:]]


def vectors(name):
    return dict(np.load(FACTS / "golden" / f"{name}.npz"))


def mark_of(key):
    """A whole number that float32 holds exactly."""
    return zlib.crc32(key.encode()) >> 8


def _marked(key, shape):
    """One number seen at every place, so that 860 million weights take a few bytes."""
    return torch.tensor(float(mark_of(key))).expand(shape)


def _drawn(key, shape):
    """By the rule that the vectors were made with."""
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    normal = torch.from_numpy(np.random.default_rng(zlib.crc32(key.encode())).standard_normal(shape))
    if normal.ndim > 1:
        return normal.div_(math.sqrt(normal[0].numel())).float()
    gains = {"running_var": 1 + 0.1 * normal.abs(), "weight": 1 + 0.1 * normal}
    return gains.get(key.rpartition(".")[2], 0.02 * normal).float()


def state_dict(file, drawn=()):
    """The tables named in `drawn` get the vectors' weights, and the rest get marks."""
    return {
        key: (_drawn if table in drawn else _marked)(key, json.loads(shape))
        for table in _TABLES[file]
        for key, shape in key_table(table)
    }


def write_checkpoints(folder, drawn=()):
    folder.mkdir(parents=True, exist_ok=True)
    for file in _TABLES:
        torch.save({"state_dict": state_dict(file, drawn)}, folder / file)
    return folder
