import click

from hpq_device.state.folder import State
from hpq_device.state.generations import folder_of, listing
from hpq_edge.options import Invocation, local_time, shared_options


@click.command()
@click.argument("words", nargs=-1, metavar="[use N|latest]")
@shared_options()
def generations(call: Invocation, words: tuple[str, ...]) -> None:
    """List the generations.

    `use N` makes N live and pins it, so that later candidates wait. `use latest` lifts the pin.
    """
    state = State(call.state)
    if not words:
        for row in listing(state):
            mark = (
                "pinned" if row["pinned"] else "live" if row["live"] else "" if row["kept"] == "whole" else row["kept"]
            )
            made = local_time(row["time"])
            call.emit(row, f"{row['generation']:>4}  {mark:<7}  {row['precision']}  {made}  {row['reason']}")
        return
    if len(words) != 2 or words[0] != "use" or not (words[1] == "latest" or words[1].isdecimal()):
        raise click.UsageError("Write `generations`, `generations use N` or `generations use latest`.")
    from hpq_device import changes

    pinned = None if words[1] == "latest" else int(words[1])
    folder_of(state, pinned)
    live = changes.submit(state, changes.Pin(pinned), int)
    ending = "." if pinned is None else ", and stays so until `hpq-edge generations use latest`."
    call.emit({"generation": live, "pinned": pinned is not None}, f"Generation {live} is live{ending}")
