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
import msgspec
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
    """What the shared options of one command line amount to."""

    state: Path
    settings: Settings
    json: bool
    typed_settings: frozenset[str]  # those that come from the command line, not from a file

    def emit(self, record: object, text: str) -> None:
        """Prints one result, for a program or for a person."""
        click.echo(json.dumps(msgspec.to_builtins(record)) if self.json else text)


def shared_options(*setting_names: str) -> Callable[[Command], Command]:
    """Adds the shared options and one for each named setting, and passes them on as an `Invocation`.

    A group's function runs only when it has no subcommand. Its options may stand before or after one.
    """
    path = click.Path(path_type=Path)
    options = [
        *map(_setting_option, setting_names),
        click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Any other setting."),
        click.option("--config", type=path, metavar="FILE", help="A TOML file of settings."),
        click.option("--state", type=path, metavar="DIR", help="The state folder. [default: your data folder]"),
        click.option("--json", "as_json", is_flag=True, help="Print JSON Lines."),
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            context = click.get_current_context()
            if context.invoked_subcommand:
                return
            for name, value in context.parent.params.items() if context.parent else ():
                values[name] = values.get(name) or value
            _log_to_standard_error()
            command(_invocation(values, setting_names), **values)

        decorated: Command = run
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _invocation(values: dict[str, Any], setting_names: tuple[str, ...]) -> Invocation:
    """Takes the shared options out of `values`."""
    flags = {name: values.pop(name) for name in setting_names}
    typed = _assigned(values.pop("assignments")) | {
        name: flag for name, flag in flags.items() if flag not in (None, ())
    }
    config = values.pop("config")
    settings = Settings({**(schema.read_settings_file(config) if config else {}), **typed})
    state = values.pop("state") or platformdirs.user_data_path("hpq-edge")
    return Invocation(state, settings, values.pop("as_json"), frozenset(typed))


def _setting_option(name: str) -> Callable[[Command], Command]:
    flag = name.replace("_", "-")
    default = schema.FIELDS[name].default
    text = schema.description(name)
    if isinstance(default, bool):
        return click.option(f"--{flag}/--no-{flag}", name, default=None, help=text)
    is_list = isinstance(default, tuple)
    if choices := schema.choices(name):
        text += f" One of: {', '.join(choices)}."
    if is_list:
        text += " Repeatable."
    if default not in ("", ()):
        text += f" [default: {', '.join(default) if is_list else default}]"
    metavar = "N" if isinstance(default, int | float) else {"stream": "SRC", "region": "WxH+X+Y"}.get(name, "NAME")
    return click.option(f"--{flag}", name, multiple=is_list, metavar=metavar, help=text)


def _assigned(assignments: tuple[str, ...]) -> dict[str, Any]:
    """Reads each NAME=VALUE of `--set`. Commas part the entries of a list."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise UserError(f"--set {name} has no value; write it as NAME=VALUE.")
        is_list = name in schema.FIELDS and isinstance(schema.FIELDS[name].default, tuple)
        values[name] = [part.strip() for part in value.split(",") if part.strip()] if is_list else value.strip()
    return values


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up for each record, since a live display redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


@functools.cache
def _log_to_standard_error() -> None:
    for package in ("hpq_edge", "hpq_export", "hpq_device", "hpq_server"):
        logger = logging.getLogger(package)
        logger.addHandler(_StandardError())
        logger.setLevel(logging.INFO)
        logger.propagate = False
