"""Time whole commands from cold, in turn with those of another version, and print the table.

python -m benchmarks.versions CHECKOUT [--trilite SOURCE] [--busy] [--sweep] [--segment SOURCE] [--label FOLDER ...]

CHECKOUT is a folder with the other version's code, which runs with the libraries that are installed.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from benchmarks.timing import print_markdown, processor
from benchmarks.turns import OUT, Job, seconds_in_turns
from wsl_models.runtime.devices import precision_on

ALPHAS = "alpha=0,1,2,5,10,20,50,100"
LONGER = 1.6
"""About how much longer than its partner the longer job of a pair is."""


def _pair(name: str, theirs: float, ours: float) -> Sequence[str]:
    return name, f"{theirs:.0f} s", f"{ours:.0f} s", f"{theirs / ours:.2f}x as fast"


def rows(arguments: argparse.Namespace) -> Iterator[Sequence[str]]:
    for recipe in ("trilite", "segment"):
        if not (source := getattr(arguments, recipe)):
            continue
        pack, extras = ("pack", source.resolve(), "d"), {}
        run = [pack, ("train", recipe, "--data", "d")]
        if recipe == "trilite" and arguments.busy:
            extras["The same beside one busy process"] = Job(run, busy=True, turn=LONGER)
        if recipe == "trilite" and arguments.sweep:
            extras["Eight alphas"] = Job([pack, ("sweep", recipe, "--data", "d", "--name", "s", ALPHAS)], turn=LONGER)
        theirs, ours, *others = seconds_in_turns(
            [Job(run, arguments.checkout, turn=LONGER), Job(run), *extras.values()]
        )
        yield _pair(f"`{recipe}`", theirs, ours)
        for name, seconds in zip(extras, others, strict=True):
            yield name, "", f"{seconds:.0f} s", f"{seconds / ours:.2f}x one run's time"
    for folder in map(Path.resolve, arguments.label):
        label = [("label", folder / "photos", "--tags", folder / "tags.csv", "--out", OUT)]
        yield _pair(
            f"`label` on {folder.name}", *seconds_in_turns([Job(label, arguments.checkout), Job(label, turn=LONGER)])
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--trilite", type=Path, help="a source to pack, train on and score")
    parser.add_argument("--busy", action="store_true", help="also time `trilite` beside an endless loop")
    parser.add_argument("--sweep", action="store_true", help="also time a sweep of `trilite` over eight alphas")
    parser.add_argument("--segment", type=Path, help="a source to pack, train on and score")
    parser.add_argument("--label", type=Path, nargs="+", default=[], help="folders with photos/ and tags.csv")
    arguments = parser.parse_args()
    if not (arguments.checkout / "orchestrator/__main__.py").is_file():
        parser.error(f"{arguments.checkout} has no wslab code")
    print(f"{processor()}, in {precision_on(torch.device('cpu'), quantize=True)}", end="\n\n")
    print_markdown(("Job", "That version", "This one", "Result"), rows(arguments))


if __name__ == "__main__":
    main()
