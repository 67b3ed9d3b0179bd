"""Makes every test repeatable. GDFAST_SEED picks other shuffles for the tests that set no seed."""

import os

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def seeded_entropy(monkeypatch):
    seeds, make = (
        np.random.SeedSequence(int(os.environ.get("GDFAST_SEED", "0"))),
        np.random.default_rng,
    )

    def default_rng(seed=None):
        return make(seeds.spawn(1)[0] if seed is None else seed)

    monkeypatch.setattr(np.random, "default_rng", default_rng)
