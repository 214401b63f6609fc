"""A folder for each class, with or without split folders above or below them."""

import hashlib
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from data_prep.errors import BadFile, UserError
from data_prep.packing.splits import kind_of, split_in
from data_prep.sources.class_names import Tagged, tagged_source
from data_prep.sources.files import SourceFiles
from data_prep.sources.layouts.folder_masks import add_masks, find_masks
from data_prep.sources.sample import Source
from data_prep.sources.tags import combination
from data_prep.sources.tree import Tree, left_out
from data_prep.sources.words import listed, plain

_CONTAINER = re.compile(r"(jpeg)?images?|imgs?|data|photos|pictures|masks|labels|annotations|groundtruths?|gt")
TAIL_BYTES = 4096


def recognise(tree: Tree) -> bool:
    return any("/" in path for path in tree.images)


def read(tree: Tree) -> Source:
    masks = find_masks(tree.images)
    images = [image for image in tree.images if image not in masks] or tree.images
    base = _unwrap(images)
    photos, loose, subfolders = _photos(base, [path.removeprefix(base) for path in images])
    if not tree.layout:
        _refuse_nonsense(tree, photos, subfolders)
    if tree.tag_options.separator:
        photos = [photo._replace(tags=tree.tag_options.split(photo.tags[0]) if photo.tags else []) for photo in photos]
    kept = photos if masks else _merge_copies(tree, photos)
    source = tagged_source(kept, tree.tag_options, "the folders' names")

    source.notes += left_out((base + path for path in loose), "images that are in no class folder")
    source.notes += left_out(
        (p for p in tree.others if "/" not in p and p.lower().endswith((".csv", ".tsv"))), "tables"
    )
    source.notes += _other_files(tree.others)
    add_masks(source, masks)
    if merged := sorted(f"{name}/{inner}" for name, some in subfolders.items() for inner in some if inner):
        source.notes.append(f"Subfolders that are merged into their classes ({len(merged):,}): {listed(merged, 12)}")
    if len(kept) < len(photos):
        copies = len(photos) - len(kept)
        source.notes.append(f"A photo in several class folders is one photo with all their tags. Copies: {copies:,}.")
    return source


def _unwrap(images: list[str]) -> str:
    """The folders that only wrap the dataset, as unpacking an archive leaves them."""
    common = posixpath.commonpath([posixpath.dirname(path) for path in images]).split("/")
    if any(path.count("/") == len(common) for path in images):
        common.pop()  # It holds images itself, so it is a class.
    elif _splits_inside([path.split("/")[len(common) - 1 :] for path in images]) and len(common[-1]):
        common.pop()
    return "".join(f"{part}/" for part in common if part)


def _splits_inside(paths: Sequence[list[str]]) -> bool:
    """Whether each class folder holds split folders, and those hold the images."""
    return all(len(parts) == 3 and kind_of(parts[1]) for parts in paths) and len({parts[1] for parts in paths}) > 1


def _splits_above(paths: Sequence[list[str]]) -> dict[str, str]:
    """`train` beside `cat` and `dog` is a class. Folders in it, or a `test` beside it, make it a split."""
    tops, nested = {parts[0] for parts in paths}, {parts[0] for parts in paths if len(parts) > 2}
    splits = {top: top.strip().lower() for top in tops if kind_of(top)}
    worded = {top: split for top in tops if (split := split_in(top))}
    if len(set(worded.values())) > 1 and nested & worded.keys():  # `training_set` beside `test_set`.
        splits = worded | splits
    flat = {parts[0] for parts in paths if len(parts) == 2}
    if splits.keys() != tops and nested & splits.keys() and (len(splits) > 1 or not flat & splits.keys()):
        raise UserError(
            f"{min(splits)}/ looks like a split, but {min(tops - splits.keys())}/ beside it does not. "
            "Keep only train, val and test folders at that level, or only class folders."
        )
    if splits.keys() == tops and not nested:
        raise UserError(f"{min(splits)}/ holds no class folders. Make one for each class, or add a CSV of tags.")
    return splits if splits.keys() == tops else {}


def _photos(base: str, paths: list[str]) -> tuple[list[Tagged], list[str], dict[str, set[str]]]:
    """Each photo with its folder as its tag, those in no class folder, and the subfolders of each class."""
    photos, subfolders, loose = [], defaultdict[str, set[str]](set), [path for path in paths if "/" not in path]
    each = [path.split("/") for path in paths if "/" in path]
    inside = _splits_inside(each)
    above = {} if inside else _splits_above(each)
    has_held_out = any(kind_of(split) != "train" for split in above.values())
    for *folders, file in each:
        path, split = "/".join([*folders, file]), None
        if inside:
            split = folders.pop().strip().lower()
        elif above:
            split = above[top := folders.pop(0)]
            folders = folders[1:] if folders[:1] == [top] and (folders[1:] or not kind_of(top)) else folders
            if not folders and kind_of(split) == "train":  # A test folder may hold untagged images.
                loose.append(path)
                continue
        photos.append(Tagged(path, base + path, split if inside or has_held_out else None, folders[:1]))
        if folders:
            subfolders[folders[0]].add(folders[1] if folders[1:] else "")
    return photos, loose, subfolders


def _refuse_nonsense(tree: Tree, photos: Sequence[Tagged], subfolders: dict[str, set[str]]) -> None:
    names, insist = sorted(subfolders), f"If they are the classes, add {tree.layout_option} folders."
    if len(names) > 1 and len(shared := sorted(set.intersection(*subfolders.values()) - {""})) > 1:
        raise UserError(
            f"The folders {listed(names)} all hold the same subfolders ({listed(shared)}), so either level could be "
            f"the classes. {insist} Otherwise give one of them as the source, or a table of tags with --tags."
        )
    if split := next((n for n in names if len({kind_of(inner) for inner in subfolders[n]} - {None}) > 1), None):
        raise UserError(
            f"{split}/ holds splits, but not every class folder holds only those. Make them alike. "
            f"Or, to merge them, add {tree.layout_option} folders."
        )
    containers = names if all(map(kind_of, names)) else [name for name in names if _CONTAINER.fullmatch(plain(name))]
    if len(containers) >= min(2, max(len(names), 1)):
        raise UserError(
            f"The only tags would be folder names such as {listed(containers)}, which name no object. {insist} "
            "Otherwise put the photos in a folder for each class, or give a table of tags with --tags."
        )
    if not tree.tag_options.separator and (joined := combination([photo.tags for photo in photos])):
        raise UserError(
            f"Folders such as {joined[0]!r} could name one class or several. {insist} "
            f"Otherwise add --tag-separator {joined[1]}."
        )


def _merge_copies(tree: Tree, photos: Sequence[Tagged]) -> list[Tagged]:
    """Files are compared by size, then by their ends, and only then whole."""

    def narrowed(groups: Iterable[list[Tagged]], key: Callable[[str], Hashable]) -> list[list[Tagged]]:
        found = defaultdict(list)
        each = [(at, photo) for at, group in enumerate(groups) for photo in group]
        for (at, photo), value in zip(each, tree.map_files(key, [photo.image for _, photo in each]), strict=True):
            found[at, value].append(photo)
        return across_classes(found.values())

    def across_classes(groups: Iterable[list[Tagged]]) -> list[list[Tagged]]:
        return [group for group in groups if any(photo.tags != group[0].tags for photo in group)]

    def digest(image: str, offset: int = 0) -> Hashable:
        try:
            return hashlib.sha256(SourceFiles(tree.root).read(image, offset)).digest()
        except BadFile:  # Packing reports it.
            return image

    by_size = defaultdict(list)
    for photo in photos:
        if size := tree.files[photo.image].size:
            by_size[photo.split, size].append(photo)
    groups = narrowed(across_classes(by_size.values()), lambda p: digest(p, max(tree.files[p].size - TAIL_BYTES, 0)))
    merged = {photo.image: photo for photo in photos}
    for first, *copies in narrowed(groups, digest):
        merged[first.image] = first._replace(tags=[*first.tags, *(t for c in copies for t in merged.pop(c.image).tags)])
    return list(merged.values())


def _other_files(paths: Iterable[str]) -> list[str]:
    kinds = Counter(posixpath.splitext(path)[1].lower() or "no extension" for path in paths if "/" in path)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    return [f"Left out files that are not images of a known kind: {counts}"] if kinds else []
