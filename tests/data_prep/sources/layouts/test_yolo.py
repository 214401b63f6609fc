import pytest

from data_prep.sources.tags import TagOptions
from tests.helpers import edges, encoded, picture, rows, tags

BOX, POLYGON = "1 0.5 0.5 0.5 0.2\n", "0 0.25 0.4 0.75 0.4 0.5 0.6\r\n\r\n"


def yolo(images="{}/images", labels="{}/labels"):
    train, val = ((images.format(split), labels.format(split)) for split in ("train", "valid"))
    files = {f"{train[0]}/a.jpg": 1, f"{train[1]}/a.txt": BOX, f"{train[0]}/empty.jpg": 2}
    return files | {f"{val[0]}/b.jpg": 3, f"{val[1]}/b.txt": POLYGON}


FORMS = {
    "roboflow": yolo() | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest:\nnames: ['no', '08']"},
    "another machine": yolo("images/{}", "labels/{}")
    | {"x.YML": "\ufeffnames:\n  0: no\n  1: 08\ntrain: C:\\Me\\set\\images\\train\nval: [/me/set/images/valid]"},
    "lists": yolo()
    | {"data.yaml": "names: [no, 08]\ntrain: t.txt\nval: v.txt", "v.txt": "/me/valid/images/b.jpg"}
    | {"t.txt": "./train/images/a.jpg\n./train/images/empty.jpg\n"},
    "darknet": yolo("{}", "{}") | {"obj.names": "no\n08\n"},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_boxes_and_splits(form, pack_files):
    dataset = pack_files(FORMS[form])
    found = {
        name.rpartition("/")[2]: (dataset.manifest.splits[row["split"]].role, tags(dataset)[name], edges(row))
        for name, row in rows(dataset).items()
    }

    box = [pytest.approx([10, 12, 30, 18])]
    assert found == {"a.jpg": ("train", ["08"], box), "b.jpg": ("score", ["no"], box), "empty.jpg": ("train", [], [])}
    assert "no label file have no object" in dataset.manifest.notes[0]


def test_boxes_are_on_the_upright_photo(pack_files):
    files = {"a.jpg": encoded(picture(), orientation=6), "a.txt": "0 0.25 0.1 0.5 0.2 0.9", "classes.txt": "cat"}
    assert edges(rows(pack_files(files))["a.jpg"]) == [[0, 0, 15, 8]]


def test_a_class_with_boxes_means_nothing_only_if_the_user_says_so(pack_files):
    files = yolo() | {"classes.txt": "healthy\nrust"}

    assert pack_files(files).class_names == ["healthy", "rust"]
    assert tags(pack_files(files, tag_options=TagOptions(none=("healthy",))))["valid/images/b.jpg"] == []


@pytest.mark.parametrize("line", ["2 0.5 0.5 0.1 0.1", "0 20 15 8 8", "0 0.5 0.5", "cat 0.5 0.5 0.1 0.1"])
def test_a_wrong_line_is_named(line, refusal):
    assert "a.txt line 2" in refusal(FORMS["darknet"] | {"train/a.txt": BOX + line})
