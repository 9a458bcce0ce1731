"""Lists the commands. Each lives in its own package and is imported only when it is run."""

import importlib
import sqlite3
import sys
import warnings
from typing import Any

import click

from hpq_edge.errors import UserError
from hpq_edge.system import lack_of_files
from hpq_edge.urls import hide_passwords

COMMANDS = {
    "daemon": ("hpq_server.command", "Read streams, store codes, learn, and serve."),
    "train": ("hpq_device.cli.train", "Run one round on images or videos, through the gate."),
    "export": ("hpq_device.cli.export", "Write a generation as encoder.onnx and manifest.json."),
    "encode": ("hpq_device.cli.encode", "Print the codes of images or videos."),
    "search": ("hpq_device.cli.search", "Find the stored moments nearest to an image."),
    "status": ("hpq_device.cli.status", "Show what a state folder holds."),
    "events": ("hpq_device.cli.events", "List shifts, rounds and changes of generation."),
    "generations": ("hpq_device.cli.generations", "List the generations, pin one, or import one."),
    "watches": ("hpq_device.cli.watches", "Name example images, to get an event when a stream looks like them."),
    "codes": ("hpq_device.cli.codes", "Write the archive's codes as NumPy, Parquet or a faiss index."),
    "delete": ("hpq_device.cli.delete", "Delete what a stream or a range of time left behind."),
    "backup": ("hpq_device.cli.backup", "Copy the state folder whole, even while its daemon runs."),
    "evaluate": ("hpq_device.cli.evaluate", "Benchmark continual learning on a labelled folder."),
    "doctor": ("hpq_device.cli.doctor", "Check the install, the accelerator and the cameras."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(importlib.import_module(COMMANDS[cmd_name][0]), cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        """Runs a command, and turns each failure that a user can mend into one sentence with no password in it."""
        warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # read_image holds a limit of its own
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # it may quote an argument
            raise click.UsageError(hide_passwords(error.format_message()), error.ctx) from None
        except UserError as error:
            raise click.ClickException(hide_passwords(str(error))) from None
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (OSError, sqlite3.OperationalError) as error:
            fix = lack_of_files() or "check the path, its permissions and the free disk space"
            raise click.ClickException(f"{hide_passwords(str(error))}; {fix}.") from None
        except sqlite3.DatabaseError as error:
            raise click.ClickException(
                f"state.sqlite is damaged ({error}); restore it, or use a new --state."
            ) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="hpq-edge")
def main() -> None:
    """A camera's visual memory that learns its own site, without labels."""
