"""Descriptors keep cosines, and describers keep what tells pictures apart."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpq_edge import bundle, descriptors
from hpq_edge.describers import describer_files, read_describer, read_sketch_maps
from hpq_edge.errors import UserError
from hpq_edge.retrieval import unit
from hpq_edge.sketches import sketch


@given(seed=st.integers(0, 999))
def test_cosines_are_close_and_a_vectors_own_descriptor_gives_the_most(seed):
    rng = np.random.default_rng(seed)
    vector = unit(rng.normal(size=128))
    others = unit(vector + np.linspace(0, 3, 300)[:, None] * unit(rng.normal(size=(300, 128))))
    packed = np.array([list(descriptors.pack(other, np.ones(47), True)) for other in others], np.uint8)
    cosines = descriptors.cosines(vector, packed)
    assert cosines[0] == pytest.approx(1, abs=1e-5)
    assert cosines.max() <= 1 + 1e-5
    assert np.abs(cosines - others @ vector).mean() < 0.02
    assert descriptors.vector_of(packed[0].tobytes()) @ vector > 0.93

    signatures = np.packbits(others > 0, axis=1)
    assert np.abs(descriptors.cosines(vector, signatures) - others @ vector).mean() < 0.07


@pytest.mark.parametrize(("width", "shape", "count"), [(300, (8, 8), 400), (40, (2, 2), 400), (300, (8, 8), 16)])
def test_a_describer_fits_any_model_and_its_maps_carry_a_query_there_and_back(tmp_path, width, shape, count):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(count, 12))
    features = (3 + causes @ rng.normal(size=(12, width))).astype(np.float32)
    tables = (causes @ rng.normal(size=(12, np.prod(shape)))).reshape(count, *shape).astype(np.float32)
    for name, content in describer_files(features, tables).items():
        (tmp_path / name).write_bytes(content)
    describer, maps = read_describer(tmp_path), read_sketch_maps(tmp_path)
    vectors, sketches = describer.vectors(features, tables), sketch(features)
    nudged = describer.vectors(features + 0.05 * rng.normal(size=features.shape), tables)
    for asked, stored in (
        (nudged, vectors),
        (maps.from_sketch(sketches), vectors),
        (maps.to_sketch(vectors), sketches),
    ):
        assert ((asked @ stored.T).argmax(1) == np.arange(count)).mean() > 0.95

    (tmp_path / bundle.DESCRIBER).write_bytes(b"damaged")
    with pytest.raises(UserError, match="damaged"):
        read_describer(tmp_path)
