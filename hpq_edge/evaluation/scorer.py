"""Scores a generation on a labelled dataset."""

from pathlib import Path
from typing import Any, NamedTuple

from hpq_edge import bundle
from hpq_edge.evaluation import scores
from hpq_edge.evaluation.tasks import Dataset, Task
from hpq_edge.job import Progress
from hpq_edge.learn.budget import Budget
from hpq_edge.learn.features import FeatureExtractor, generation_tables
from hpq_edge.learn.gate import Outputs
from hpq_edge.learn.hardware import training_device
from hpq_edge.settings import TrainingSettings


class _Encoded(NamedTuple):
    manifest: bundle.Manifest
    train: Outputs
    test: Outputs


class Scorer:
    """Asks with the dataset's test images among its training images, both encoded afresh by the generation.

    `depth` is how many results mAP looks at.
    """

    def __init__(self, data: Dataset, depth: int, settings: TrainingSettings, progress: Progress) -> None:
        self.data = data
        self.depth = depth
        self.settings = settings
        self.progress = progress
        self._latest: _Encoded | None = None

    def outputs(self, generation: Path) -> tuple[Outputs, Outputs]:
        """Return the generation's outputs for the training and the test images. The latest are cached."""
        manifest = bundle.read_manifest(generation)
        latest = self._latest
        if latest is not None and latest.manifest == manifest:
            return latest.train, latest.test
        if latest is not None and latest.manifest.backbone_sha256 == manifest.backbone_sha256:
            # After a head round the features are what they were, and only the tables are new.
            train = latest.train._replace(tables=generation_tables(latest.train.features, generation))
            test = latest.test._replace(tables=generation_tables(latest.test.features, generation))
        else:
            unlimited = Budget(0, None, lambda _, done: self.progress("scoring", done))
            extractor = FeatureExtractor(training_device(self.settings), unlimited)
            train = extractor.generation_outputs(self.data.train.images, generation)
            test = extractor.generation_outputs(self.data.test.images, generation)
        self._latest = _Encoded(manifest, train, test)
        return train, test

    def accuracies(self, generation: Path, tasks: list[Task]) -> dict[str, list[float]]:
        """Return each task's kNN accuracy among its own training images, by "features" and by "codes"."""
        train, test = self.outputs(generation)
        rows: dict[str, list[float]] = {"features": [], "codes": []}
        for task in tasks:
            labels = self.data.test.labels[task.test]
            stored_labels = self.data.train.labels[task.train]
            by_features = scores.by_cosine(test.features[task.test], train.features[task.train])
            by_codes = scores.by_code(test.tables[task.test], train.tables[task.train].argmin(2))
            rows["features"].append(scores.knn_accuracy(by_features, labels, stored_labels))
            rows["codes"].append(scores.knn_accuracy(by_codes, labels, stored_labels))
        return rows

    def report(self, generation: Path, steps: list[dict[str, Any]]) -> dict[str, Any]:
        """Return a contestant's figures, from its last generation and its `accuracies` after each step."""
        self.progress("scoring", 1)
        train, test = self.outputs(generation)
        labels, stored_labels = self.data.test.labels, self.data.train.labels
        _, ranked = scores.nearest(scores.by_code(test.tables, train.codes), len(labels), self.depth)
        matrix = [step["features"] for step in steps]
        code_matrix = [step["codes"] for step in steps]
        return {
            **scores.summarise(matrix),
            "map": scores.mean_average_precision(ranked, labels, stored_labels),
            "probe": scores.linear_probe(test.features, labels, train.features, stored_labels),
            **{f"code_{name}": value for name, value in scores.summarise(code_matrix).items()},
            "precision": bundle.read_manifest(generation).precision,
            "matrix": matrix,
            "code_matrix": code_matrix,
        }
