"""Time whole commands from cold, in turn with those of another version, and print the table.

python -m benchmarks.versions CHECKOUT [--trilite SOURCE] [--busy] [--segment SOURCE] [--label FOLDER ...]

CHECKOUT is a folder with the other version's code, which runs with the libraries that are installed.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from benchmarks.timing import print_markdown, processor, run_wslab
from wsl_models.runtime.devices import precision_on

Commands = Sequence[Sequence[object]]
OUT = "{out}"


def cold_seconds(commands: Commands, checkout: Path | None = None) -> float:
    """In an empty workspace."""
    with tempfile.TemporaryDirectory() as folder:
        filled = ([Path(folder, "out") if word == OUT else word for word in command] for command in commands)
        return sum(
            run_wslab(*one, "--workspace", Path(folder, "workspace"), checkout=checkout).seconds for one in filled
        )


@contextlib.contextmanager
def one_busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def rows(arguments: argparse.Namespace) -> Iterator[Sequence[str]]:
    jobs: dict[str, Commands] = {}
    for recipe in ("trilite", "segment"):
        if source := getattr(arguments, recipe):
            jobs[f"`{recipe}`"] = [("pack", source.resolve(), "d"), ("train", recipe, "--data", "d")]
    for folder in map(Path.resolve, arguments.label):
        jobs[f"`label` on {folder.name}"] = [("label", folder / "photos", "--tags", folder / "tags.csv", "--out", OUT)]
    for job, commands in jobs.items():
        theirs, ours = cold_seconds(commands, arguments.checkout), cold_seconds(commands)
        yield job, f"{theirs:.0f} s", f"{ours:.0f} s", f"{theirs / ours:.2f}x as fast"
        if arguments.busy and job == "`trilite`":
            with one_busy_process():
                busy = cold_seconds(commands)
            yield f"{job} beside one busy process", "", f"{busy:.0f} s", f"{busy / ours:.2f}x its time alone"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--trilite", type=Path, help="a source to pack, train on and score")
    parser.add_argument("--busy", action="store_true", help="also time `trilite` beside an endless loop")
    parser.add_argument("--segment", type=Path, help="a source to pack, train on and score")
    parser.add_argument("--label", type=Path, nargs="+", default=[], help="folders with photos/ and tags.csv")
    arguments = parser.parse_args()
    if not (arguments.checkout / "orchestrator/__main__.py").is_file():
        parser.error(f"{arguments.checkout} has no wslab code")
    print(f"{processor()}, in {precision_on(torch.device('cpu'), quantize=True)}", end="\n\n")
    print_markdown(("Job", "That version", "This one", "Result"), rows(arguments))


if __name__ == "__main__":
    main()
