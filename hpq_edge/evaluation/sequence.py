"""Takes a model through a sequence of tasks, a round for each, and scores it after each.

Each step leaves its folder and then its `scores.json`, so a run that was interrupted goes on from the last whole one.
"""

import json
import logging
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpq_edge import bundle
from hpq_edge.evaluation import scores
from hpq_edge.evaluation.tasks import Dataset, Task
from hpq_edge.files import write_whole
from hpq_edge.job import Job, Outcome, Progress, RoundFolder, Sample
from hpq_edge.learn.budget import Budget
from hpq_edge.learn.features import FeatureReader
from hpq_edge.learn.gate import Seen
from hpq_edge.learn.hardware import training_device
from hpq_edge.settings import Settings

RunJob = Callable[[RoundFolder, Progress], Outcome]
log = logging.getLogger(__name__)


@dataclass
class Sequence:
    data: Dataset
    tasks: list[Task]
    settings: Settings
    folder: Path
    run_job: RunJob
    progress: Progress
    depth: int
    _last: tuple[bundle.Manifest, tuple[Seen, Seen]] | None = None

    def first_generation(self) -> Path:
        folder = RoundFolder(self.folder / "start")
        if not folder.finished():
            folder.write_job(Job(kind="first", model=self.settings.model(), training=self.settings.training))
            self.run_job(folder, self.progress)
        return folder.candidate

    def run(self, name: str, changes: dict[str, Any], pools: list[np.ndarray]) -> dict[str, Any]:
        """One round on each pool. With fewer pools than tasks, every task is scored once, at the end."""
        result = self.folder / f"{name}.json"
        if result.exists() or (self.folder / name).exists():
            log.info("Going on from the work on %s that %s holds.", name, self.folder)
        if not result.exists():
            settings, live = Settings(self.settings.chosen, **changes), self.first_generation()
            replay: list[Sample] = []
            steps = []
            for number, pool in enumerate(pools):
                folder = RoundFolder(self.folder / name / str(number))
                stage = f"{name}, task {number + 1} of {len(pools)}"
                if not folder.finished():
                    job = Job(model=settings.model(), training=settings.training, parent=str(live))
                    shutil.rmtree(folder.path, ignore_errors=True)
                    folder.write_job(job, [*self._samples(pool, number), *replay])
                    self.run_job(folder, lambda what, done, stage=stage: self.progress(f"{stage}: {what}", done))  # type: ignore[misc]
                outcome = folder.outcome()
                if outcome.accepted:
                    samples = list(folder.samples())
                    replay = [msgspec.structs.replace(samples[kept.index], replay=True) for kept in outcome.kept]
                    live = folder.candidate
                scored = self.tasks[: number + 1] if len(pools) == len(self.tasks) else self.tasks
                step = {"accepted": outcome.accepted, "reason": outcome.reason, **outcome.measures}
                steps.append(_once(folder.path / "scores.json", self._accuracies, live, scored) | {"round": step})
            if not steps:
                whole = self._accuracies(live, self.tasks)
                steps = [{key: row[: n + 1] for key, row in whole.items()} for n in range(len(self.tasks))]
            _once(result, self._report, live, steps)
            shutil.rmtree(self.folder / name, ignore_errors=True)
        return json.loads(result.read_text())

    def look(self, generation: Path) -> tuple[Seen, Seen]:
        """What a generation makes of the training and the test images."""
        manifest = bundle.read_manifest(generation)
        if self._last is None or self._last[0] != manifest:
            # After a head round the features are what they were, and only the tables are new.
            known = self._last[1] if self._last and self._last[0].backbone_sha256 == manifest.backbone_sha256 else None
            unlimited = Budget(0, None, lambda _, done: self.progress("scoring", done))
            reader = FeatureReader(None, training_device(self.settings.training), unlimited)
            seen = [
                reader.through_generation(part.images, generation, known[index].features if known else None)
                for index, part in enumerate((self.data.train, self.data.test))
            ]
            self._last = manifest, (seen[0], seen[1])
        return self._last[1]

    def _samples(self, pool: np.ndarray, scene: int) -> Iterator[Sample]:
        return (Sample(image=self.data.train.paths[index].read_bytes(), scene=scene) for index in pool)

    def _accuracies(self, generation: Path, tasks: list[Task]) -> dict[str, Any]:
        """Each task on its own, against its own training images, embedded afresh."""
        train, test = self.look(generation)
        rows: dict[str, list[float]] = {"features": [], "codes": []}
        for task in tasks:
            labels = self.data.test.labels[task.test], self.data.train.labels[task.train]
            by_features = scores.by_cosine(test.features[task.test], train.features[task.train])
            by_codes = scores.by_code(test.tables[task.test], train.tables[task.train].argmin(2))
            rows["features"].append(scores.knn_accuracy(by_features, *labels))
            rows["codes"].append(scores.knn_accuracy(by_codes, *labels))
        return rows

    def _report(self, generation: Path, steps: list[dict[str, Any]]) -> dict[str, Any]:
        self.progress("scoring", 1)
        train, test = self.look(generation)
        labels, stored_labels = self.data.test.labels, self.data.train.labels
        ranked = scores.nearest(scores.by_code(test.tables, train.tables.argmin(2)), len(labels), self.depth)[1]
        matrix, code_matrix = ([step[key] for step in steps] for key in ("features", "codes"))
        return {
            **scores.summarise(matrix),
            "map": scores.mean_average_precision(ranked, labels, stored_labels),
            "probe": scores.linear_probe(test.features, labels, train.features, stored_labels),
            **{f"code_{name}": value for name, value in scores.summarise(code_matrix).items()},
            "precision": bundle.read_manifest(generation).precision,
            "matrix": matrix,
            "code_matrix": code_matrix,
            "rounds": [step["round"] for step in steps if "round" in step],
        }


def _once(path: Path, compute: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    if not path.exists():
        write_whole(path, json.dumps(compute(*arguments)).encode())
    return json.loads(path.read_text())
