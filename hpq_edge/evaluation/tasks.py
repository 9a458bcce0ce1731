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
    images: np.ndarray  # uint8 [N, size, size, 3]
    labels: np.ndarray  # indices into the dataset's classes
    domains: np.ndarray  # indices into its domains


@dataclass(frozen=True)
class Dataset:
    """A labelled folder, decoded. One with no domain folders has one domain, with an empty name."""

    train: Part
    test: Part
    classes: list[str]
    domains: list[str]


@dataclass(frozen=True)
class Task:
    """The images of one task, as indices into the dataset's two parts."""

    train: np.ndarray
    test: np.ndarray


class _Entry(NamedTuple):
    path: Path
    label: str
    domain: str


def read_dataset(folder: Path, size: int, progress: Progress) -> Dataset:
    """Decode `DIR/{train,test}/CLASS/` or `DIR/DOMAIN/{train,test}/CLASS/`, skipping images that cannot be read."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; give one that holds train/CLASS/ and test/CLASS/.")
    entries = _list_images(folder)
    if not (entries["train"] and entries["test"]):
        raise UserError(f"{folder} needs images in both train/CLASS/ and test/CLASS/, directly or under each domain.")
    classes = sorted({entry.label for entry in entries["train"]})
    domains = sorted({entry.domain for entry in entries["train"]})
    untrained = {entry.label for entry in entries["test"]} - set(classes)
    if untrained:
        raise UserError(f"The test class {min(untrained)!r} has no training images; add some, or remove it.")

    def read_part(name: str) -> Part:
        wanted = [entry for entry in entries[name] if entry.domain in domains]
        images = np.empty((len(wanted), size, size, 3), np.uint8)
        read: list[_Entry] = []
        for done, index in enumerate(np.random.default_rng(0).permutation(len(wanted))):
            progress(f"reading the {name} images", done / len(wanted))
            try:
                images[len(read)] = read_image(wanted[index].path, size).pixels
                read.append(wanted[index])
            except UserError as error:
                report_skipped(wanted[index].path, error)
        return Part(
            paths=[entry.path for entry in read],
            images=images[: len(read)],
            labels=np.searchsorted(classes, [entry.label for entry in read]),
            domains=np.searchsorted(domains, [entry.domain for entry in read]),
        )

    return Dataset(read_part("train"), read_part("test"), classes, domains)


def _list_images(folder: Path) -> dict[str, list[_Entry]]:
    """Return the images under "train" and those under "test"."""
    entries: dict[str, list[_Entry]] = {"train": [], "test": []}
    for path in filter(named_as_image, media_files(folder)):
        match path.relative_to(folder).parent.parts:
            case (part, label, *_) if part.lower() in entries:
                entries[part.lower()].append(_Entry(path, label, domain=""))
            case (domain, part, label, *_) if part.lower() in entries:
                entries[part.lower()].append(_Entry(path, label, domain))
    return entries


def split_into_tasks(data: Dataset, split: Split, count: int, seed: int) -> list[Task]:
    """Return `count` tasks that share out the classes, the domains or the images, in an order that the seed sets."""
    rng = np.random.default_rng(seed)
    if split == "class":
        groups = _random_groups(len(data.classes), count, split, rng)
        tasks = [Task(_members(data.train.labels, group), _members(data.test.labels, group)) for group in groups]
    elif split == "domain":
        if len(data.domains) < 2:
            raise UserError("A split by domain needs DIR/DOMAIN/{train,test}/CLASS/; use --split class or data.")
        groups = _random_groups(len(data.domains), count, split, rng)
        tasks = [Task(_members(data.train.domains, group), _members(data.test.domains, group)) for group in groups]
    else:
        trains = np.array_split(rng.permutation(len(data.train.paths)), count)
        tests = np.array_split(rng.permutation(len(data.test.paths)), count)
        tasks = [Task(np.sort(train), np.sort(test)) for train, test in zip(trains, tests, strict=True)]
    if any(len(task.train) < MIN_SAMPLES or len(task.test) == 0 for task in tasks):
        raise UserError(f"Each task needs {MIN_SAMPLES} training images and a test image; lower --tasks.")
    return tasks


def _random_groups(available: int, count: int, split: Split, rng: np.random.Generator) -> list[np.ndarray]:
    """Share the numbers of the classes, or of the domains, among `count` tasks."""
    if count > available:
        raise UserError(f"A split by {split} gives {available} tasks at most here; lower --tasks or change --split.")
    return np.array_split(rng.permutation(available), count)


def _members(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.isin(values, group))
