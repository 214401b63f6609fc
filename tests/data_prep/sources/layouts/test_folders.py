import os

import pytest
from PIL import Image

from data_prep.errors import UserError
from data_prep.sources.tags import TagOptions
from tests.helpers import encoded, mask_of, packed, picture, rows, tags, write


@pytest.mark.parametrize("wrapper", ["", "archive/photos/"])
def test_classes_below_splits(wrapper, pack_files):
    files = {
        "Train/Cat/a.jpg": 1,
        "Train/dog/2020/b.jpg": 2,
        "valid/Cat/c.jpg": 3,
        "valid/cat/e.jpg": 5,
        "test/d.jpg": 4,
    }
    dataset = pack_files({wrapper + name: seed for name, seed in files.items()})

    assert list(map(tags(dataset).get, files)) == [["Cat"], ["dog"], ["Cat"], ["Cat"], []]
    assert {n: split.role for n, split in dataset.manifest.splits.items()} == {
        "train": "train",
        "valid": "score",
        "test": "other",
    }


def test_a_class_may_be_called_train(pack_files):
    assert tags(pack_files({"train/a.jpg": 1, "bus/b.jpg": 2})) == {"train/a.jpg": ["train"], "bus/b.jpg": ["bus"]}


def test_a_lone_train_folder_is_split(pack_files):
    dataset = pack_files({f"train/{name}/{at}.jpg": at + 10 * len(name) for at in range(5) for name in ("ox", "cat")})

    assert dataset.class_names == ["cat", "ox"]
    assert sorted(row["tags"] for row in rows(dataset).values() if row["split"] == "val") == [[0], [1]]


def test_what_is_left_out_is_said(pack_files):
    notes = pack_files({"cat/a.jpg": 1, "dog/b.jpg": 2, "loose.jpg": 3, "cat/raw.CR2": b"x"}).manifest.notes

    assert "loose.jpg" in notes[0]
    assert "1 .cr2" in notes[1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.jpg"], "none of the known layouts"),
        (["train/a.jpg", "test/b.jpg"], "holds no class folders"),
        (["train/cat/a.jpg", "test/cat/b.jpg", "extra/cat/c.jpg"], "extra/ beside it"),
    ],
)
def test_unclear_folders_are_refused(names, message, refusal):
    assert message in refusal(dict.fromkeys(names, 1))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (
            [f"{site}/{name}/a.jpg" for site in ("east", "west") for name in ("cat", "dog")],
            "same subfolders (cat, dog)",
        ),
        (["images/a.jpg", "masks/a.jpg"], "name no object"),
        (["train/train/a.jpg", "test/test/b.jpg"], "name no object"),
        (["cat/train/a.jpg", "cat/test/b.jpg", "dog/c.jpg"], "cat/ holds splits"),
        (["set/images/a.jpg", "set/images/b.jpg"], "name no object"),
        (["cat/a.jpg", "dog/b.jpg", "cat+dog/c.jpg"], "--tag-separator +"),
    ],
)
def test_classes_that_make_no_sense_are_refused_unless_the_layout_is_named(names, message, refusal, pack_files):
    files = {name: at for at, name in enumerate(names)}

    assert message in refusal(files)
    assert "--layout folders" in refusal(files, to_label=True)
    assert len(pack_files(files, layout="folders").index) == len(names)


def test_a_folder_may_have_several_tags(pack_files):
    dataset = pack_files({"cat/a.jpg": 1, "cat+dog/c.jpg": 2}, tag_options=TagOptions(separator="+"))
    assert tags(dataset) == {"cat/a.jpg": ["cat"], "cat+dog/c.jpg": ["cat", "dog"]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cat/first.xml", "<annotation/>"),
        ("cat/first.json", "{}"),
        ("Labels.txt", "cat"),
        ("sheet.xlsx", "PK"),
        ("failed.json", ""),
        ("export.csv", "image,choice\n"),
        ("export.json", '[{"image": "/data/first.jpg"}, {"image": "/data/second.jpg"}]'),
        ("a/b/c/d.csv", "first,1\nsecond,0"),
        ("utf-16.xml", '<image name="first.jpg"/><image name="second.jpg"/>'.encode("utf-16")),
    ],
)
def test_a_file_like_annotations_is_never_passed_over(name, content, refusal, pack_files):
    files = {"cat/first.jpg": 1, "dog/second.jpg": 2, name: content}

    assert f"does not read: {name}." in refusal(files)
    assert pack_files(files, layout="folders").class_names == ["cat", "dog"]


def test_other_text_beside_the_folders_stops_nothing(pack_files):
    files = {"cat/first.jpg": 1, "dog/second.jpg": 2, "README.txt": "first.jpg second.jpg", "info.json": '{"v": 1}'}
    assert pack_files(files).class_names == ["cat", "dog"]


@pytest.mark.parametrize(
    ("none", "classes"),
    [(None, ["Crack", "OK"]), (("ok",), ["Crack", "No_Defect"]), ((), ["Crack", "No_Defect", "OK"])],
)
def test_the_names_for_nothing_can_be_replaced(none, classes, pack_files):
    dataset = pack_files({"Crack/a.jpg": 1, "No_Defect/b.jpg": 2, "OK/c.jpg": 3}, tag_options=TagOptions(none=none))
    assert (dataset.class_names, len(dataset.manifest.notes)) == (classes, 3 - len(classes))


def test_only_the_same_bytes_in_one_split_are_one_photo(pack_files):
    photo = encoded(picture(), "BMP")
    files = {"train/cat/a.bmp": photo, "train/dog/renamed.bmp": photo, "test/ox/a.bmp": photo}
    dataset = pack_files(files | {"train/ox/a.bmp": photo[:60] + b"\1\2" + photo[62:]})

    assert tags(dataset) == {"train/cat/a.bmp": ["cat", "dog"], "train/ox/a.bmp": ["ox"], "test/ox/a.bmp": ["ox"]}


@pytest.mark.parametrize("pattern", ["seg_{0}/seg_{0}/cat", "{0}Set/cat", "{0}2017/cat", "cat/{0}", "zip/cat/{0}"])
def test_splits_are_found_under_other_names_and_below_the_classes(pattern, pack_files):
    dataset = pack_files({f"{pattern.format(split)}/a.jpg": at for at, split in enumerate(["train", "test"])})

    assert dataset.class_names == ["cat"]
    assert all(row["split"] in name for name, row in rows(dataset).items())


def test_merged_subfolders_are_named(pack_files):
    notes = pack_files({"cat/siamese/a.jpg": 1, "cat/tabby/b.jpg": 2, "dog/c.jpg": 3}).manifest.notes
    assert notes == ["Subfolders that are merged into their classes (2): cat/siamese, cat/tabby"]


def test_a_link_to_itself_is_a_damaged_photo_and_an_unreadable_folder_is_named(tmp_path, monkeypatch):
    source = write(tmp_path / "source", {"cat/a.jpg": 1, "dog/b.jpg": 2})
    (source / "cat/loop.jpg").symlink_to("loop.jpg")
    assert [bad.name for bad in packed(source, tmp_path / "a", skip_damaged=True).manifest.skipped] == ["cat/loop.jpg"]

    def scandir(folder, real=os.scandir):
        if folder.endswith("dog"):
            raise PermissionError
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(UserError, match=r"Cannot read the folder .*dog"):
        packed(source, tmp_path / "b")


@pytest.mark.parametrize(
    ("photo", "mask"),
    [("{}/a.jpg", "{}/a_mask.png"), ("{}/images/a.jpg", "{}/Masks/a.png"), ("{}/a.jpg", "ground_truth/{}/a/000.png")],
)
def test_a_mask_among_the_photos_is_not_one_of_them(photo, mask, pack_files):
    files = {photo.format("ox"): 1, photo.format("cat"): 2, photo.format("face_mask"): 3}
    dataset = pack_files(files | {mask.format(name): Image.new("L", (40, 30), 255) for name in ("ox", "cat")})

    assert (set(rows(dataset)), dataset.class_names) == (set(files), ["cat", "face_mask", "ox"])
    assert mask_of(dataset, photo.format("ox")).tolist() == [[3] * 40] * 30


def test_a_test_set_with_no_tags_is_not_labelled_as_empty(pack_files):
    dataset = pack_files({"train/cat/a.jpg": 1, "train/empty/b.jpg": 2, "test/c.jpg": 3}, to_label=True)

    assert tags(dataset) == {"train/cat/a.jpg": ["cat"], "train/empty/b.jpg": []}
    assert "test/c.jpg" in dataset.manifest.notes[-1]
