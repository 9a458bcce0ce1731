import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hpq_edge import codes


@given(st.integers(1, 64), st.integers(2, 256), st.integers(1, 20))
def test_packing_round_trips_and_keeps_distances(codebooks, codewords, count):
    rng = np.random.default_rng(codebooks * codewords)
    plain = rng.integers(codewords, size=(count, codebooks), dtype=np.uint8)
    table = rng.random((codebooks, codewords), np.float32)
    packed = codes.pack(plain, codewords)
    expected = [sum(table[book, word] for book, word in enumerate(code)) for code in plain]
    assert (codes.unpack(packed, codebooks, codewords) == plain).all()
    np.testing.assert_allclose(codes.distances(table, plain), expected, rtol=1e-5)
    np.testing.assert_allclose(codes.distances(codes.pack_table(table), packed), expected, rtol=1e-5)


def test_a_codes_own_table_holds_squared_lorentz_distances():
    words = [[[1.0, 0.0], [np.cosh(1), np.sinh(1)]]]
    np.testing.assert_allclose(codes.table_of_code([0], words, [1.0]), [[0, 2 * np.cosh(1) - 2]], rtol=1e-6)
