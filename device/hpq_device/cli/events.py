"""`hpq-edge events`."""

import click

from hpq_device.store import events as event_log
from hpq_device.store.folder import State
from hpq_edge.options import Invocation, shared_options
from hpq_edge.times import local_time


@click.command()
@click.option("--after", type=click.IntRange(0, 2**62), default=0, metavar="ID", help="Only events after this one.")
@shared_options()
def events(call: Invocation, after: int) -> None:
    """List shifts, returns, rounds and changes of generation, in the order in which they were noticed."""
    found = event_log.after(State(call.state).db, after)
    if not found:
        click.echo("No events yet.", err=True)
    for event in found:
        call.emit(event, f"{event.id:>5}  {local_time(event.time)}  {event.text}")
