"""From the names that people gave their photos to classes: which mean no object, and which make no sense."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from data_prep.errors import UserError
from data_prep.sources.words import fold, listed, plain

NOTHING = (
    "good", "normal", "healthy", "empty", "blank", "none", "nothing", "negative", "background", "no label", "unlabeled",
    "unlabelled", "no finding", "no findings", "no defect", "no defects", "defect free", "no object",
)  # fmt: skip
PLACEHOLDERS = {"-", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}
"""What programs write for an empty cell. Letter case counts, since Na is sodium."""
_PLAIN_NOTHING = frozenset(map(plain, NOTHING))
_SEPARATOR_NAMES = {"space": " ", "tab": "\t", "comma": ",", "semicolon": ";"}
_JOINTS = {" ": "space", "+": "+", "&": "'&'", "/": "/", " and ": "' and '"}
_SYNTAX = re.compile(r"""^[\[{<]|["']\s*:|' '|" "|^["'][^"']*$""")


@dataclass(frozen=True)
class TagOptions:
    column: str | None = None
    """A table's columns of tags, by name or by number, with commas between them."""
    separator: str | None = None
    none: tuple[str, ...] | None = None
    """The names that mean no object, in place of the usual ones."""

    def __post_init__(self) -> None:
        if self.separator == "":
            raise UserError("--tag-separator is empty. Give what stands between two tags, such as ';' or space.")

    def means_nothing(self, name: str) -> bool:
        if self.none is None:
            return plain(name) in _PLAIN_NOTHING or name in PLACEHOLDERS
        return (plain(name) or name) in {plain(each) or each for each in self.none}

    def split(self, text: str, usual: str | None = None) -> list[str]:
        """At the user's separator, or else at the `usual` pattern, if there is one."""
        pattern = re.escape(_SEPARATOR_NAMES.get(self.separator, self.separator)) if self.separator else usual
        return [tag for tag in map(str.strip, re.split(pattern, text) if pattern else [text]) if tag]


def nothing_note(counts: Counter[str]) -> list[str]:
    if not counts:
        return []
    names = listed((f"{name} ({count:,})" for name, count in counts.most_common()), most=20)
    return [f"Taken to mean no object: {names}. To choose those names, give --none NAMES, or --none '' for none."]


def _is_syntax(name: str) -> bool:
    return bool(_SYNTAX.search(name)) or any(
        name.count(left) != name.count(right) for left, right in ("()", "[]", "{}")
    )


def refuse_syntax(names: Iterable[str], where: str) -> None:
    if name := next(filter(_is_syntax, sorted(names)), None):
        raise UserError(
            f"{where} gives the class {name[:80]!r}, which looks like a piece of a list or a record. "
            "Name another column with --tag-column, or say what stands between tags with --tag-separator."
        )


def combination(tags: Sequence[Sequence[str]]) -> tuple[str, str] | None:
    """A class that is probably several, and the separator to give for it.

    `golden retriever` is one tag. `cat dog` is two if `cat` and `dog` are tags too, or if few words make many classes.
    """
    if any(len(some) > 1 for some in tags):
        return None
    known = {fold(name): name for some in tags for name in some}
    for joint, as_typed in _JOINTS.items():
        words = {name: set(filter(None, map(str.strip, name.split(joint)))) for name in known}
        joined = [name for name in known if joint in name.strip(joint)]
        few_words = len(joined) > 2 and len(set().union(*words.values())) <= len(known)
        for name in joined:
            numbers = joint == " " and all(word.replace(".", "").isdigit() for word in words[name])
            if few_words or numbers or words[name] <= known.keys():
                return known[name], as_typed
    return None
