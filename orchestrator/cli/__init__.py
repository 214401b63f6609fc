"""The `wslab` command: arguments and printing. Each imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from data_prep.errors import UserError
from orchestrator.cli import data, jobs, photos, runs, services, sweeps, workspace

app = typer.Typer(
    help="Learn where objects are from image-level tags alone.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(runs.demo)
app.command()(photos.label)
app.command()(photos.predict)
app.command()(photos.export)
app.command()(data.pack)
app.command()(data.verify)
app.command()(runs.train)
app.command("eval")(runs.evaluate)
app.command()(data.score)
app.command()(sweeps.sweep)
app.command()(sweeps.compare)
app.command(context_settings=jobs.PASS_THROUGH)(jobs.submit)
app.add_typer(jobs.jobs, name="jobs")
app.command()(workspace.ls)
app.command()(workspace.rm)
app.command()(runs.recipes)
app.command()(services.doctor)
app.command()(services.ui)
app.command()(services.sync)
app.add_typer(services.cluster, name="cluster")


def _show_version(asked: bool) -> None:
    if asked:
        from orchestrator.tracking.version import code_version

        print(
            "wslab {wslab} (source {source})".format(
                wslab=code_version()["wslab.version"], source=code_version()["wslab.source"]
            )
        )
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    from wsl_models.runtime.process import claim_process

    claim_process()


def _skip_the_last_collection() -> None:
    gc.freeze()
    if "triton" in sys.modules:  # As Python ends, it would list what was not collected as leaks.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main(arguments: Sequence[str] | None = None, commands: typer.Typer = app) -> None:
    """Run a command and exit. A user's mistake is a message and status 2."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A job is stopped as Ctrl-C would stop it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A tag may hold what the terminal cannot show.
    gc.set_threshold(50_000)  # Collecting torch's many objects, at import and at exit, would take seconds.
    atexit.register(_skip_the_last_collection)
    try:
        given = list(sys.argv[1:] if arguments is None else arguments)
        status = commands(given or ["--help"] * (commands is app), prog_name="wslab", standalone_mode=False)
    except (UserError, OSError, typer.TyperException) as error:
        from orchestrator.reports.display import printable

        message = f"{error.format_message()} See `--help`." if isinstance(error, typer.TyperException) else str(error)
        print(f"wslab: {printable(message)}", file=sys.stderr)
        status = 2
    sys.exit(status or 0)


def job(recipe: str, data: str) -> None:
    """A job script's whole work: `wslab train`, with the script's own arguments after these."""
    main(["train", recipe, "--data", data, *sys.argv[1:]])


def sweep_job(recipe: str, data: str, name: str, *settings: str) -> None:
    """The same for `wslab sweep`. A setting that the user gives takes the place of the script's."""
    given = {argument.partition("=")[0] for argument in sys.argv[1:]}
    given |= {"seed"} if "--seeds" in given else set()
    kept = [setting for setting in settings if setting.partition("=")[0] not in given]
    main(["sweep", recipe, "--data", data, "--name", name, *kept, *sys.argv[1:]])
