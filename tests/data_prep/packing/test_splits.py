import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_prep.geometry import Box
from data_prep.packing.splits import assign_roles, hold_out
from data_prep.sources.sample import Sample
from tests.helpers import packed, rows, write, wsol_files


def held(labels, before=None):
    samples = [Sample(str(at), "", None, (label,)) for at, label in enumerate(labels)]
    earlier = {sample.key: value for sample, value in zip(samples, before or [], strict=False)}
    return hold_out(samples, [sample.name.encode() for sample in samples], 0.2, "val", earlier)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6))
def test_each_class_is_on_both_sides_in_about_its_share(sizes):
    labels = [label for label, size in enumerate(sizes) for _ in range(size)]
    chosen = held(labels)
    for label, size in enumerate(sizes):
        count = sum(value for value, other in zip(chosen, labels, strict=True) if other == label)
        assert count == 0 if size == 1 else 0.1 * size <= count <= max(1, 0.3 * size)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40), st.lists(st.integers(0, 4), max_size=40))
def test_earlier_choices_stand(labels, added):
    assert held(labels + added, held(labels))[: len(labels)] == held(labels)


def test_classes_of_a_usual_size_are_stable_with_no_memory_of_earlier_choices():
    labels = [at % 5 for at in range(1000)]
    assert held(labels)[:500] == held(labels[:500])


def test_duplicates_stay_together_and_added_photos_move_none(tmp_path):
    files = {f"cat/{name}{at}.jpg": at for at in range(12) for name in ("", "copy of ")}
    source = write(tmp_path / "source", files)
    before = rows(packed(source, tmp_path / "dataset"))
    write(source, {f"cat/{at}.jpg": at for at in range(100, 130)})
    after = rows(packed(source, tmp_path / "dataset", replace=True))

    assert {row["split"] for row in before.values()} == {"train", "val"}
    assert all(before[f"cat/{at}.jpg"]["split"] == before[f"cat/copy of {at}.jpg"]["split"] for at in range(12))
    assert all(after[name]["split"] == row["split"] for name, row in before.items())


@pytest.mark.parametrize(
    ("depths", "roles"),
    [
        ({"val": 2}, {"val": "score"}),
        ({"val": 2, "test": 2}, {"val": "select", "test": "score"}),
        ({"val": 1, "test": 1}, {"val": "select", "test": "score"}),
        ({"val": 2, "test": 1}, {"val": "score", "test": "other"}),
        ({"val": 1, "test": 0}, {"val": "score", "test": "other"}),
        ({"minival": 2}, {"minival": "score"}),
    ],
)
def test_roles(depths, roles):
    samples = [
        Sample("a", "", name, (0,) * (depth > 0), (Box(0, 0, 1, 1, 0),) * (depth > 1))
        for name, depth in (depths | {"train": 2}).items()
    ]
    assert assign_roles(samples) == roles | {"train": "train"}


def test_select_is_carved_from_annotated_images(pack_files, refusal):
    splits = pack_files(wsol_files({"train": 6, "test": 30}), select=0.3).manifest.splits

    assert {name: split.role for name, split in splits.items()} == {
        "train": "train",
        "test": "score",
        "select": "select",
    }
    assert (splits["train"].samples, splits["select"].with_boxes + splits["test"].samples) == (6, 30)
    assert 6 <= splits["select"].samples <= 12
    assert "source has none" in refusal({"cat/a.jpg": 1}, select=0.3)
