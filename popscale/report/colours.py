"""The colour of each ancestry, by its place, so that it is the same at every K."""

from matplotlib.colors import to_hex, to_rgb

# Okabe and Ito's palette, then Paul Tol's muted one: both suit colour-blind readers.
_BASE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#555555"),
    *("#332288", "#999933", "#882255", "#44aa99", "#ddcc77", "#aa4499", "#117733", "#cc6677"),
)
# Past the palette, its colours come round again, blended with white or black by these shares.
_BLENDS = ((1.0, 0.0), (1.0, 0.55), (0.0, 0.45), (1.0, 0.8))


def ancestry_colours(k: int) -> list[str]:
    def colour(index: int) -> str:
        toward, share = _BLENDS[index // len(_BASE)]
        red, green, blue = (part + share * (toward - part) for part in to_rgb(_BASE[index % len(_BASE)]))
        return to_hex((red, green, blue))

    return [colour(index) for index in range(k)]
