"""The options that commands share. Those for settings are made from the schema."""

import functools
import json
import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import platformdirs

from hpq_edge import settings as schema
from hpq_edge import times
from hpq_edge.errors import UserError
from hpq_edge.settings import Settings

LEARNING = (
    "scope",
    "minutes",
    "teacher",
    "objective",
    "strategy",
    "quantizer",
    "replay",
    "codebooks",
    "codewords",
    "epochs",
)
Command = Callable[..., None]


class _Time(click.ParamType):
    """A time to select by. As a range's end, a date with no time of day means the end of that day."""

    name = "time"

    def __init__(self, *, ends_range: bool = False, needs_clock: bool = False) -> None:
        self.ends_range = ends_range
        self.needs_clock = needs_clock

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if times.is_whole_day(value) and self.needs_clock:
            self.fail(f"say whether that day is included, with '{value} 23:59:59' or '{value} 00:00'.")
        if times.is_whole_day(value) and self.ends_range:
            value = f"{value.strip()} 23:59:59"
        try:
            return times.typed_time(value)
        except UserError as error:
            self.fail(str(error))


SINCE = _Time()
UNTIL = _Time(ends_range=True)
EXACT_UNTIL = _Time(needs_clock=True)  # for what cannot be undone


@dataclass(frozen=True)
class Invocation:
    state: Path
    settings: Settings
    json: bool
    typed: frozenset[str]  # the settings that come from the command line, not from a file

    def emit(self, record: dict[str, Any], text: str) -> None:
        """One result, for a program or for a person."""
        click.echo(json.dumps(record) if self.json else text)


def shared_options(*setting_names: str) -> Callable[[Command], Command]:
    """Adds the shared options and one for each named setting, and passes them on as an `Invocation`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(
            state: Path | None, config: Path | None, as_json: bool, assignments: tuple[str, ...], **rest: Any
        ) -> None:
            _log_to_standard_error()
            flags = {name: value for name in setting_names if (value := rest.pop(name)) not in (None, ())}
            typed = {**_assigned(assignments), **flags}
            settings = Settings({**(schema.read_settings_file(config) if config else {}), **typed})
            state = state or platformdirs.user_data_path("hpq-edge")
            command(Invocation(state, settings, as_json, frozenset(typed)), **rest)

        path = click.Path(path_type=Path)
        options = [
            *map(_setting_option, setting_names),
            click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Any other setting."),
            click.option("--config", type=path, metavar="FILE", help="A TOML file of settings."),
            click.option("--state", type=path, metavar="DIR", help="The state folder. [default: your data folder]"),
            click.option("--json", "as_json", is_flag=True, help="Print JSON Lines."),
        ]
        decorated: Command = run
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _setting_option(name: str) -> Callable[[Command], Command]:
    flag, default, text = name.replace("_", "-"), schema.FIELDS[name].default, schema.description(name)
    if isinstance(default, bool):
        return click.option(f"--{flag}/--no-{flag}", name, default=None, help=text)
    several, choices = isinstance(default, tuple), schema.choices(name)
    text += f" One of: {', '.join(choices)}." * bool(choices) + " Repeatable." * several
    text += f" [default: {', '.join(default) if several else default}]" * (default not in ("", ()))
    metavar = "N" if isinstance(default, int | float) else {"stream": "SRC", "region": "WxH+X+Y"}.get(name, "NAME")
    return click.option(f"--{flag}", name, multiple=several, metavar=metavar, help=text)


def _assigned(assignments: tuple[str, ...]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise UserError(f"--set {name} has no value; write it as NAME=VALUE.")
        several = name in schema.FIELDS and isinstance(schema.FIELDS[name].default, tuple)
        values[name] = [part.strip() for part in value.split(",") if part.strip()] if several else value.strip()
    return values


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(
            self.format(record), file=sys.stderr, flush=True
        )  # looked up each time, since a live display redirects it


@functools.cache
def _log_to_standard_error() -> None:
    for package in ("hpq_edge", "hpq_export", "hpq_device", "hpq_server"):
        logger = logging.getLogger(package)
        logger.addHandler(_StandardError())
        logger.setLevel(logging.INFO)
        logger.propagate = False
