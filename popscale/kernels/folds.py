"""Hiding a random share of the calls."""

import numpy as np

from popscale.kernels.calls import TILE, Words
from popscale.kernels.draws import splitmix
from popscale.kernels.jit import kernel


@kernel
def keep_calls(words: Words, masks: Words, first_locus: int, first_tile: int) -> Words:
    """A block with only some calls left. A hash of its place picks one of the `masks` for each word."""
    kept = np.empty_like(words)
    for locus_tile in range(words.shape[0]):
        for tile in range(words.shape[1]):
            key = splitmix(np.uint64(0), first_tile + tile)
            for row in range(TILE):
                bits = splitmix(key, first_locus + locus_tile * TILE + row) >> np.uint64(32)
                mask = masks[(bits * np.uint64(len(masks))) >> np.uint64(32)]
                for plane in range(words.shape[2]):
                    word = words[locus_tile, tile, plane, row]
                    # A block of likelihoods has a word for each sample, where one of calls has a bit.
                    kept[locus_tile, tile, plane, row] = (
                        word & mask if words.shape[2] == 2 else word * (mask >> np.uint64(plane) & np.uint64(1))
                    )
    return kept
