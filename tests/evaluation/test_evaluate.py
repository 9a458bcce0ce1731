"""Splitting a labelled folder into tasks, and whole evaluations on it."""

import json

import numpy as np
import pytest
from PIL import Image

from hpq_edge.errors import UserError
from hpq_edge.evaluation import benchmark
from hpq_edge.evaluation.presets import PRESETS
from hpq_edge.evaluation.tasks import read_dataset, split_into_tasks
from hpq_edge.settings import Settings
from hpq_export.jobs import run_job
from testbed.commands import cli
from testbed.media import pictures, write_folder


def quiet(stage, done):
    pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("labelled")
    for scene in range(4):
        for domain, change in (("plain", np.asarray), ("negative", np.invert)):
            images = [change(image) for image in pictures(14, scene, step=25)]
            write_folder(root / domain / "train" / f"class {scene}", images[:10])
            write_folder(root / domain / "test" / f"class {scene}", images[10:])
    return root


@pytest.fixture(scope="module")
def data(folder):
    return read_dataset(folder, 32, quiet)


@pytest.mark.parametrize(("split", "classes", "domains"), [("class", 2, 2), ("domain", 4, 1), ("data", 4, 2)])
def test_each_split_is_a_partition(data, split, classes, domains):
    tasks = split_into_tasks(data, split, 2, seed=0)
    assert sorted(np.concatenate([task.train for task in tasks])) == list(range(80))
    for task in tasks:
        assert (len(set(data.train.labels[task.train])), len(set(data.train.domains[task.train]))) == (classes, domains)
        assert (np.diff(data.train.labels[task.train]) < 0).any(), "the order must not give the labels away"
    with pytest.raises(UserError, match="lower --tasks"):
        split_into_tasks(data, split, 9, seed=0)


def test_the_command_reports_the_method_beside_its_baselines(folder, tmp_path):
    options = ("--epochs", 3, "--scope", "head", "--strategy", "cassle", "--strategy", "si", "--set", "size=32")
    last = cli("evaluate", folder, "--out", tmp_path, *options)[-1]
    assert (last["split"], last["tasks"]) == ("domain", 2)
    assert last["acc"] > 80
    assert last["baselines"].keys() == {"frozen", "finetune", "joint", "faiss"}
    runs = {run["name"]: run for run in json.loads((tmp_path / "results.json").read_text())["runs"]}
    assert [len(row) for row in runs["method"]["matrix"]] == [1, 2]
    assert runs["frozen"]["bwt"] == 0
    assert Image.open(tmp_path / "results.png").width > 1000


def test_an_interrupted_run_of_the_papers_recipe_resumes_to_the_same_result(data, tmp_path):
    settings = Settings(PRESETS["paper-cifar100"], backbone="resnet10t", small_stem=False, epochs=1, device="cpu")
    jobs = []

    def evaluate(work, interrupt_at=None):
        def counted(job, progress):
            jobs.append(job.path.name)
            if job.path.name == interrupt_at:
                raise KeyboardInterrupt
            return run_job(job, progress)

        [record] = benchmark.run_benchmark(
            data, benchmark.Protocol("class", 2, 10), settings, [0], [], work, counted, quiet
        )
        return record["matrix"], record["map"]

    with pytest.raises(KeyboardInterrupt):
        evaluate(tmp_path / "a", interrupt_at="1")
    resumed = evaluate(tmp_path / "a")
    assert evaluate(tmp_path / "a") == resumed
    assert jobs == ["start", "0", "1", "1"]
    assert evaluate(tmp_path / "b") == resumed


def test_later_rounds_get_earlier_tasks_as_the_daemons_do_and_fine_tuning_gets_none(data, tmp_path):
    settings = Settings(size=32, scope="head", head_steps=2, gate=False, precision="fp32", archive_samples=25)
    archived = {}

    def counted(job, progress):
        if job.path.name != "start":
            archived[job.path.parent.name, job.path.name] = sum(sample.archived for sample in job.samples())
        return run_job(job, progress)

    protocol = benchmark.Protocol("class", 2, 10)
    list(benchmark.run_benchmark(data, protocol, settings, [0], ["finetune"], tmp_path, counted, quiet))
    assert archived == {("finetune", "0"): 0, ("finetune", "1"): 0, ("method", "0"): 0, ("method", "1"): 25}
