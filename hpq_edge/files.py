"""Writes that another process, or a later run, sees whole or not at all."""

from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    path.with_suffix(".part").write_bytes(content)
    path.with_suffix(".part").replace(path)
