"""Products of a vector with many rows of packed bits, in which a set bit stands for 1 and a clear one for -1."""

import numpy as np

_SIGNS_OF_BYTE = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0).astype(np.float32) - 1  # [8, 256]
_AT_ONCE = 2048  # rows, whose look-ups then stay in the CPU's cache


def products(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Takes a weight for each bit of a row, and uint8 [N, bytes]."""
    width = rows.shape[1]
    table = (weights.astype(np.float32).reshape(width, 8) @ _SIGNS_OF_BYTE).ravel()  # what each value of each byte adds
    offsets = 256 * np.arange(width)
    parts = np.split(rows, range(_AT_ONCE, len(rows), _AT_ONCE))
    return np.concatenate([np.einsum("nb->n", table.take(part + offsets)) for part in parts])
