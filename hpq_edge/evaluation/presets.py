"""The HPQUCL paper's protocol, with what it leaves unsaid taken from the code of CUCL, whose settings it claims."""

from typing import Any

_PAPER: dict[str, Any] = {
    "backbone": "resnet18",
    "weights": "random",
    "small_stem": True,
    "head": "paper",
    "objective": "simsiam",
    "scope": "backbone",
    "epochs": 200,
    "batch": 256,
    "optimizer": "lars",
    "head_rate": 0.03,
    "backbone_rate": 0.03,
    "head_steps": 0,
    "frozen_stages": 0,
    "train_norms": True,
    "temperature": 0.5,
    "straight_through": False,
    "positives": ["augmentation"],
    "crop": 0.08,
    "jitter": 0.4,
    "teacher": "none",
    "strategy": [],
    "fresh_codebooks": True,
    "replay_per_scene": 20,
    "archive_samples": 0,
    "gate": False,
    "precision": "fp32",
}
PRESETS = {
    "paper-cifar100": {**_PAPER, "size": 32},
    "paper-tinyimagenet": {**_PAPER, "size": 64},
    "paper-miniimagenet": {**_PAPER, "size": 84},
}
