"""Reads a labelled folder and splits it into tasks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from hpq_edge.errors import UserError
from hpq_edge.folders import media_files, report_skipped
from hpq_edge.images import named_as_image, read_image
from hpq_edge.job import MIN_SAMPLES, Progress

Split = Literal["class", "data", "domain"]


@dataclass(frozen=True)
class Part:
    """The training or the test images, shuffled."""

    paths: list[Path]
    images: np.ndarray
    labels: np.ndarray
    domains: np.ndarray


@dataclass(frozen=True)
class Dataset:
    train: Part
    test: Part
    classes: list[str]
    domains: list[str]


@dataclass(frozen=True)
class Task:
    train: np.ndarray  # indices into the dataset's parts
    test: np.ndarray


class _Entry(NamedTuple):
    path: Path
    label: str
    domain: str


def read_dataset(folder: Path, size: int, progress: Progress) -> Dataset:
    """Takes `DIR/{train,test}/CLASS/`, or `DIR/DOMAIN/{train,test}/CLASS/`."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; give one that holds train/CLASS/ and test/CLASS/.")
    found: dict[str, list[_Entry]] = {"train": [], "test": []}
    for path in media_files(folder):
        names = path.relative_to(folder).parts[:-1]
        depth = next((depth for depth, name in enumerate(names[:-1][:2]) if name.lower() in found), None)
        if depth is not None and named_as_image(path):
            found[names[depth].lower()].append(_Entry(path, names[depth + 1], names[0] if depth else ""))
    if not all(found.values()):
        raise UserError(f"{folder} needs images in both train/CLASS/ and test/CLASS/, directly or under each domain.")
    classes, domains = sorted({e.label for e in found["train"]}), sorted({e.domain for e in found["train"]})
    if strangers := {entry.label for entry in found["test"]} - set(classes):
        raise UserError(f"The test class {min(strangers)!r} has no training images; add some, or remove it.")

    def read(name: str) -> Part:
        entries = [entry for entry in found[name] if entry.domain in domains]
        images = np.empty((len(entries), size, size, 3), np.uint8)
        kept: list[_Entry] = []
        for done, index in enumerate(np.random.default_rng(0).permutation(len(entries))):
            progress(f"reading the {name} images", done / len(entries))
            try:
                images[len(kept)] = read_image(entries[index].path, size).pixels
                kept.append(entries[index])
            except UserError as error:
                report_skipped(entries[index].path, error)
        labels = np.searchsorted(classes, [entry.label for entry in kept])
        origins = np.searchsorted(domains, [entry.domain for entry in kept])
        return Part([entry.path for entry in kept], images[: len(kept)], labels, origins)

    return Dataset(read("train"), read("test"), classes, domains)


def split_into_tasks(data: Dataset, split: Split, count: int, seed: int) -> list[Task]:
    """The seed chooses which classes or images make each task, and the order of the domains."""
    rng = np.random.default_rng(seed)
    if split == "domain" and len(data.domains) < 2:
        raise UserError("A split by domain needs DIR/DOMAIN/{train,test}/CLASS/; use --split class or data.")
    if split == "data":
        trains, tests = (np.array_split(rng.permutation(len(part.paths)), count) for part in (data.train, data.test))
    else:
        names, kind = (data.classes, "labels") if split == "class" else (data.domains, "domains")
        if count > len(names):
            raise UserError(
                f"A split by {split} gives {len(names)} tasks at most here; lower --tasks or change --split."
            )
        groups = np.array_split(rng.permutation(len(names)), count)
        trains, tests = (
            [np.flatnonzero(np.isin(getattr(part, kind), group)) for group in groups]
            for part in (data.train, data.test)
        )
    if min(map(len, trains)) < MIN_SAMPLES or min(map(len, tests)) < 1:
        raise UserError(f"Each task needs {MIN_SAMPLES} training images and a test image; lower --tasks.")
    return [Task(np.sort(train), np.sort(test)) for train, test in zip(trains, tests, strict=True)]
