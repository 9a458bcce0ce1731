"""`hpq-edge doctor`."""

import tempfile
from pathlib import Path

import click

from hpq_device.store.database import DatabaseError
from hpq_edge.errors import UserError
from hpq_edge.options import Invocation, shared_options


@click.command()
@shared_options("stream", "region", "port")
def doctor(call: Invocation) -> None:
    """Check the install, the accelerator and the cameras by using them. Give it the daemon's --config.

    It stores nothing in the state folder's archive, and exits with 1 if a check fails.
    """
    from hpq_device.cli.checks import Doctor
    from hpq_edge.console import progress_bar

    failed = []
    with tempfile.TemporaryDirectory() as scratch, progress_bar() as progress:
        for name, check in Doctor(call.state, call.settings, Path(scratch), progress).checks():
            try:
                ok, detail = True, check()
            except (UserError, OSError, DatabaseError) as error:
                ok, detail = False, str(error)
                failed.append(name)
            call.emit({"check": name, "ok": ok, "detail": detail}, f"{'ok' if ok else 'FAILED':<7}{name:<10} {detail}")
    if failed:
        raise UserError(f"These checks failed: {', '.join(failed)}; each line above says how to fix it.")
