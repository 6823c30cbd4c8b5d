"""Seeded inputs with the statistics of real ones."""

from collections.abc import Sequence

import numpy as np

COUNT = 48
VOCABULARY = 500
_FIRST_WORD = 5


def signals(shape: Sequence[int], axes: Sequence[int]) -> np.ndarray:
    """A batch of samples of `shape`, whose amplitude falls with frequency along `axes`, as in photos and sounds.

    They are scaled like normalised pictures: around zero, within 2.5 of it, and each with a contrast of its own.
    """
    random, along = np.random.default_rng(0), [axis + 1 for axis in axes]
    spectrum = np.fft.fftn(random.normal(size=(COUNT, *shape)), axes=along)
    grids = np.meshgrid(*(np.fft.fftfreq(size, 1 / size) for size in spectrum.shape), indexing="ij", sparse=True)
    frequency = np.sqrt(sum(grids[axis] ** 2 for axis in along) + 4)
    values = np.fft.ifftn(spectrum / frequency ** (len(axes) / 2), axes=along).real
    contrast = random.uniform(0.6, 1.2, (COUNT, *[1] * len(shape)))
    return np.clip(values / values.std() * contrast, -2.5, 2.5).astype(np.float32)


def sentences(length: int) -> dict[str, np.ndarray]:
    """A batch of token ids with their mask, padded on the right with id 0."""
    random = np.random.default_rng(0)
    mask = (np.arange(length) < random.integers(length // 2, length + 1, (COUNT, 1))).astype(np.int64)
    return {"input_ids": random.integers(_FIRST_WORD, VOCABULARY, mask.shape) * mask, "attention_mask": mask}


def one_by_one(batch: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    return [{name: values[at : at + 1] for name, values in batch.items()} for at in range(COUNT)]
