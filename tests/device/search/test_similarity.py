"""What matches: copies of a photo and other frames of a video, and no other picture however alike."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hpq_device.search.similarity import MATCH_SIMILARITY, similarities
from hpq_edge import perceptual_hash
from hpq_edge.images import read_image, scale, to_jpeg
from hpq_edge.perceptual_hash import spectrum


def photo(seed):
    blobs = np.random.default_rng(seed).integers(256, size=(12, 12, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(blobs).resize((128, 128), Image.BICUBIC))


def similarity(query, stored, likeness, is_photo):
    hashes = np.frombuffer(perceptual_hash.pack(spectrum(stored), is_photo), np.uint8)[None]
    return similarities(np.array([likeness]), spectrum(query), hashes)[0]


@given(seed=st.integers(0, 999), side=st.integers(40, 400), model_size=st.sampled_from([64, 100, 128]))
def test_a_resized_copy_matches_even_if_the_model_doubts_it_and_another_photo_does_not(seed, side, model_size):
    copy = read_image(to_jpeg(scale(photo(seed), side), 75), model_size).pixels
    assert similarity(copy, photo(seed), 0.5, True) >= MATCH_SIMILARITY
    assert similarity(photo(seed + 1), photo(seed), 0.99, True) < MATCH_SIMILARITY


def test_a_view_with_something_in_it_mostly_matches_a_videos_moment_but_not_a_photo():
    matches = []
    for seed in range(100):
        later = photo(seed).copy()
        later[:, :44] = photo(seed + 1)[:, :44]
        matches.append(
            [similarity(later, photo(seed), 0.9, is_photo) >= MATCH_SIMILARITY for is_photo in (False, True)]
        )
    as_video, as_photo = np.mean(matches, axis=0)
    assert as_video >= 0.95
    assert as_photo <= 0.05


@given(seed=st.integers(0, 999))
def test_similarity_rises_with_likeness_whatever_the_hash(seed):
    rng = np.random.default_rng(seed)
    hashes = np.repeat(rng.integers(256, size=(1, 6), dtype=np.uint8), 50, 0)
    asked = perceptual_hash.unpack(hashes[0].tobytes()) + rng.random() * 3 * rng.normal(size=47)
    for found in (hashes, None):
        scale_of_hits = similarities(np.linspace(-1, 1, 50), asked, found)
        assert (np.diff(scale_of_hits) > 0).all()
        assert scale_of_hits[-1] <= 1
