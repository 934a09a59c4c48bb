"""Who is a reference, and who is a donor whose haplotypes the others copy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.linkage import Indices

# Time is in proportion to the donors, and more than this add little.
_MOST_REFERENCES, _MOST_UNLABELLED, _FEWEST_UNLABELLED = 1000, 400, 128


def _spread(indices: Indices, most: int, rng: np.random.Generator) -> Indices:
    return np.sort(rng.permutation(indices)[:most])


def chosen_references(labels: Indices, rng: np.random.Generator) -> Indices:
    """All with a label or, of very many, as many of each ancestry."""
    count = labels.max(initial=-1) + 1
    chosen = [_spread(np.flatnonzero(labels == each), _MOST_REFERENCES // count, rng) for each in range(count)]
    return np.sort(np.concatenate([np.empty(0, int), *chosen]))


@dataclass(frozen=True)
class Panel:
    """Columns go: outside references, the input's references, its unlabelled donors, and its other samples."""

    #: For each column, its ancestry or -1.
    labels: Indices
    first_sample: int
    references: int
    donors: int
    #: The column of each sample of the input.
    columns: Indices

    @classmethod
    def of(cls, outside: Indices, inside: Indices, rng: np.random.Generator) -> "Panel":
        """From the labels of the outside references, and of the input's samples."""
        chosen = chosen_references(inside, rng)
        references = len(outside) + len(chosen)
        unlabelled = _spread(np.flatnonzero(inside < 0), max(_FEWEST_UNLABELLED, _MOST_UNLABELLED - references), rng)
        order = np.concatenate(
            [chosen, unlabelled, np.setdiff1d(np.arange(len(inside)), np.append(chosen, unlabelled))]
        )
        labels = np.append(outside, inside[order])
        return cls(labels, len(outside), references, references + len(unlabelled), np.argsort(order) + len(outside))

    @property
    def unlabelled_donors(self) -> int:
        return self.donors - self.references

    @property
    def teachers(self) -> NDArray[np.bool_]:
        """The columns that the generations and the cohort's proportions are learned from."""
        columns = np.arange(len(self.labels))
        return (columns < self.donors) & (columns >= self.references * bool(self.unlabelled_donors))
