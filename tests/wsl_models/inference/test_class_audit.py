"""Naming doubtful classes with no truth."""

from data_prep.exports.instances import Instance
from data_prep.exports.labels import LabelledPhoto
from wsl_models.inference.class_audit import audit_classes


def causes(each, scores=None, evidence=()):
    names = sorted({name for tags in each for name in tags})

    def photo(row, tags):
        objects = [Instance(names.index(n), score, [], {}, []) for n in tags for score in (scores or {}).get(n, [0.9])]
        return LabelledPhoto(row, str(row), (9, 9), objects, list(map(names.index, tags)))

    return {
        doubt.name: doubt.cause
        for doubt in audit_classes(map(photo, range(len(each)), each, strict=True), names, evidence)
    }


def test_sound_classes_are_not_named():
    assert causes([["cat"], ["dog"], ["cat", "dog"], []] * 10, {"cat": [0.8, 0.1, 0.1]}) == {}


def test_corrections_lift_what_tags_lack_if_the_model_learns():
    def named(corrected, learns):
        each = (
            LabelledPhoto(row, "", (9, 9), [Instance(0, 0.9, [], {}, [], row < corrected)], [0]) for row in range(20)
        )
        return len(audit_classes(each, ["red"], learns=learns))

    assert [named(4, True), named(5, True), named(5, False)] == [1, 0, 1]


def test_each_cause_is_named():
    each = [["red", "ball", "bat"]] * 20 + [["red", "haze"]] * 20 + [["red", "owl"]] * 3 + [[]] * 2
    found = causes(each, {"haze": [0.2]})

    assert found.pop("haze").startswith("its best object usually scores only 0.20")
    assert found == {
        "red": "43 of 45 photos have this tag, so little shows what it names",
        "ball": "it nearly always comes with bat",
        "bat": "it nearly always comes with ball",
        "owl": "it is on only 3 photos",
    }
    assert causes([["cat"]] * 30)["cat"].startswith("no photo is without this tag")
    assert list(causes([["crow"], ["rook"]] * 10, evidence=["subject", "unclear"])) == ["rook"]


def test_a_tag_that_also_comes_alone_is_no_twin():
    assert causes([["rider", "horse"]] * 20 + [["horse"]] * 20 + [[]] * 20) == {}
