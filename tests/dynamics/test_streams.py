"""Each member's random numbers, which checkpoints rest on."""

import numpy as np
import pytest

from widelimit.dynamics.batches import Stream


@pytest.mark.parametrize("seed", [0, 7, 2**32, 2**128 - 1, 2**200 + 3])
def test_a_stream_is_numpys_child_of_the_seed(seed):
    members = [0, 1, 2**32 + 5]
    for stream in Stream:
        for order in ((), (3,)):
            children = (np.random.SeedSequence(seed, spawn_key=(k, int(stream), *order)) for k in members)
            wanted = [np.random.default_rng(child).random() for child in children]
            assert [rng.random() for rng in stream.of(seed, members, *order)] == wanted
