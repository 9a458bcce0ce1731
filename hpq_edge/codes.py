"""Codes packed into bytes, and distances from a query's table to them."""

import math

import numpy as np


def _per_byte(codewords: int) -> int:
    """How many codeword indices fit in a byte."""
    return 8 // (codewords - 1).bit_length()


def pack(codes: np.ndarray, codewords: int) -> np.ndarray:
    """uint8 [N, M] to [N, B], with as many whole indices in each byte as fit."""
    per_byte = _per_byte(codewords)
    padded = np.pad(codes, ((0, 0), (0, -codes.shape[1] % per_byte)))
    digits = padded.reshape(len(codes), padded.shape[1] // per_byte, per_byte)
    return (digits @ codewords ** np.arange(per_byte)).astype(np.uint8)


def unpack(packed: np.ndarray, codebooks: int, codewords: int) -> np.ndarray:
    """Undoes `pack`."""
    digits = packed[:, :, None] // codewords ** np.arange(_per_byte(codewords)) % codewords
    return digits.reshape(len(packed), -1)[:, :codebooks].astype(np.uint8)


def packed_width(codebooks: int, codewords: int) -> int:
    """The bytes of a packed code."""
    return math.ceil(codebooks / _per_byte(codewords))


def pack_table(tables: np.ndarray) -> np.ndarray:
    """[..., M, K] to [..., B, values of a byte]: it gives the same distances to packed codes, in fewer look-ups."""
    *batch, codebooks, codewords = tables.shape
    per_byte = _per_byte(codewords)
    if missing := -codebooks % per_byte:
        tables = np.concatenate([tables, np.zeros((*batch, missing, codewords), tables.dtype)], -2)
    packed = tables[..., ::per_byte, :]
    for digit in range(1, per_byte):
        packed = (tables[..., digit::per_byte, :, None] + packed[..., None, :]).reshape(*packed.shape[:-1], -1)
    return packed


def distances(tables: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """From tables [..., M, K] to codes [N, M]: the sum over m of `table[m, code[m]]`, as [..., N]."""
    total = np.zeros((*tables.shape[:-2], len(codes)), np.float32)
    for book in range(codes.shape[1]):
        total += tables[..., book, :].take(codes[:, book], axis=-1)
    return total


def table_of_code(code: list[int], codewords: list[list[list[float]]], curvatures: list[float]) -> np.ndarray:
    """The table of a point that lies exactly on a code's codewords."""
    words = np.array(codewords)
    squares = (words - words[np.arange(len(words)), code][:, None]) ** 2
    if curvatures[0] > 0:  # on a hyperboloid, the time coordinate counts against the others
        squares[..., 0] *= -1
    return squares.sum(-1).astype(np.float32)
