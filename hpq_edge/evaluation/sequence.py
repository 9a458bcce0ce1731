"""Takes a model through a sequence of tasks, a round for each, and scores it after each.

Each step leaves its folder and then its `scores.json`, so a run that was interrupted goes on from the last whole one.
"""

import json
import logging
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpq_edge.evaluation.scorer import Scorer
from hpq_edge.evaluation.tasks import Dataset, Task
from hpq_edge.files import write_whole
from hpq_edge.job import Job, Outcome, Progress, RoundFolder, Sample
from hpq_edge.settings import Settings, TrainingSettings

RunJob = Callable[[RoundFolder, Progress], Outcome]
# The accuracies on each task so far, under "features" and "codes", and the outcome under "round" if one was run.
Step = dict[str, Any]
log = logging.getLogger(__name__)


@dataclass
class TaskSequence:
    """One seed's tasks, and the folder in which every contestant works through them."""

    data: Dataset
    tasks: list[Task]
    settings: Settings
    folder: Path
    scorer: Scorer
    run_job: RunJob
    progress: Progress

    def first_generation(self) -> Path:
        """Return the folder of generation 0, building it if need be."""
        folder = RoundFolder(self.folder / "start")
        if not folder.finished():
            folder.write_job(Job(kind="first", model=self.settings.model(), training=self.settings.training))
            self.run_job(folder, self.progress)
        return folder.candidate

    def run(self, name: str, changes: dict[str, Any], pools: list[np.ndarray]) -> dict[str, Any]:
        """Return a contestant's scores, after one round on each pool of training images with those settings changed.

        With fewer pools than tasks, every task is scored after each round. With none, generation 0 is scored.
        """
        result_file = self.folder / f"{name}.json"
        if result_file.exists() or (self.folder / name).exists():
            log.info("Going on from the work on %s that %s holds.", name, self.folder)
        if not result_file.exists():
            if pools:
                generation, steps = self._train(name, Settings(self.settings.chosen, **changes), pools)
            else:
                generation = self.first_generation()
                steps = self._untrained_steps(generation)
            report = self.scorer.report(generation, steps)
            report["rounds"] = [step["round"] for step in steps if "round" in step]
            write_whole(result_file, json.dumps(report).encode())
            shutil.rmtree(self.folder / name, ignore_errors=True)
        return json.loads(result_file.read_text())

    def _train(self, name: str, settings: Settings, pools: list[np.ndarray]) -> tuple[Path, list[Step]]:
        """Run the rounds that are not yet finished, and return the last live generation and every step."""
        live = self.first_generation()
        replay: list[Sample] = []
        steps = []
        for number, pool in enumerate(pools):
            folder = RoundFolder(self.folder / name / str(number))
            if not folder.finished():
                job = Job(model=settings.model(), training=settings.training, parent=str(live))
                samples = [Sample(image=self.data.train.paths[index].read_bytes(), scene=number) for index in pool]
                samples += replay + self._archived(pools[:number], settings.training)
                self._run_round(folder, job, samples, f"{name}, task {number + 1} of {len(pools)}")
            outcome = folder.outcome()
            if outcome.accepted:
                samples = list(folder.samples())
                replay = [msgspec.structs.replace(samples[kept.index], replay=True) for kept in outcome.kept]
                live = folder.candidate

            scores_file = folder.path / "scores.json"
            if not scores_file.exists():
                tasks = self.tasks[: number + 1] if len(pools) == len(self.tasks) else self.tasks
                write_whole(scores_file, json.dumps(self.scorer.accuracies(live, tasks)).encode())
            step = json.loads(scores_file.read_text())
            step["round"] = {"accepted": outcome.accepted, "reason": outcome.reason, **outcome.measures}
            steps.append(step)
        return live, steps

    def _archived(self, earlier_pools: list[np.ndarray], settings: TrainingSettings) -> list[Sample]:
        """Return earlier tasks' images at random, which stand for the thumbnails that a daemon's round is given."""
        stored = [(scene, index) for scene, pool in enumerate(earlier_pools) for index in pool]
        chosen = random.Random(settings.seed).sample(stored, min(settings.thumbnails_wanted, len(stored)))
        paths = self.data.train.paths
        return [Sample(image=paths[index].read_bytes(), scene=scene, archived=True) for scene, index in chosen]

    def _run_round(self, folder: RoundFolder, job: Job, samples: list[Sample], label: str) -> None:
        shutil.rmtree(folder.path, ignore_errors=True)  # what an interrupted round left
        folder.write_job(job, samples)
        self.run_job(folder, lambda stage, done: self.progress(f"{label}: {stage}", done))

    def _untrained_steps(self, generation: Path) -> list[Step]:
        """Return the steps of a model that never changes, each of which shows one more task."""
        accuracies = self.scorer.accuracies(generation, self.tasks)
        return [{key: row[:count] for key, row in accuracies.items()} for count in range(1, len(self.tasks) + 1)]
