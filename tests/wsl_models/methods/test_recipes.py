import json
from dataclasses import replace

import pytest

from data_prep.errors import UserError
from tests.helpers import SMALL, spec_for
from wsl_models.methods.registry import all_recipes


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("trilite_cub", (5e-5, 10, 128, 100, 0.5, 0.5, 256, 224, 30, "largest")),
        ("trilite_imagenet", (5e-6, 50, 256, 500, 0.25, 0.25, 256, 224, 20, "all")),
        ("trilite_openimages", (1e-5, 10, 32, 3, 0, 0.5, 480, 448, 30, "largest")),
    ],
)
def test_paper_recipes_have_the_published_values(name, published, cli):
    config = json.loads(cli("recipes", name, "--json")[1])[name]["config"]
    keys = "learning_rate classifier_rate_factor batch_size alpha map_dropout class_dropout resize crop epochs contours"

    assert tuple(config[key] for key in keys.split()) == published
    assert (config["features"], config["test_size"], config["patience"], config["start"]) == ("live", 448, 5, "random")
    assert "alpha=" in cli("recipes", name)[1]


def test_ltg_recipes_have_the_published_values():
    keys = "steps batch_size crop local_crop high_threshold cam_threshold segmentation_start contrast_start temperature"
    values = [[getattr(all_recipes()[name].config, key) for key in keys.split()] for name in ("ltg_voc", "ltg_coco")]

    assert values == [[20_000, 4, 448, 96, 0.7, 0.5, 2000, 0, 0.5], [80_000, 8, 448, 96, 0.65, 0.45, 8000, 12_000, 0.5]]


def test_no_papers_recipe_is_quantised_unless_asked():
    recipes = all_recipes()

    assert {name for name, recipe in recipes.items() if recipe.config.quantizes} == {"trilite", "segment"}
    assert recipes["trilite_cub"].config.changed({"precision": "int8"}).precision == "int8"
    with pytest.raises(UserError, match="for frozen backbones"):
        recipes["ltg_voc"].config.changed({"precision": "int8"})


@pytest.mark.parametrize(("name", "small", "usual"), [("trilite", 196, 224), ("segment", 224, 336)])
def test_the_small_crop_is_only_for_whole_images_on_dinov2(name, small, usual):
    each = ({}, {"seed": 1}, {"backbone": "dino"}, {"views": 2}, {"features": "live"}, {"views": 2, "crop": 112})

    assert [all_recipes()[name].configure(one, 3)[0].crop for one in each] == [small] * 2 + [usual] * 3 + [112]


def test_a_paper_recipe_says_how_its_dataset_differs(pack_files, tiny_dataset):
    tagged = pack_files(
        {"tags.csv": "image,tags,split\na.jpg,x,train\nb.jpg,,train\nc.jpg,x,val", "a.jpg": 1, "b.jpg": 2, "c.jpg": 3}
    )
    size, boxes = replace(all_recipes()["ltg_coco"], paper_classes=1, paper_images=(1, 1)).differences(tagged)

    assert size.endswith("It has 2 training images (the paper has 1, as it leaves out the 1 with no object).")
    assert "has no boxes or masks" in boxes
    assert (
        "23 training images (the paper has 1,281,167)" in all_recipes()["trilite_imagenet"].differences(tiny_dataset)[0]
    )
    assert replace(all_recipes()["trilite_cub"], paper_classes=3, paper_images=(23, 7)).differences(tiny_dataset) == []
    assert all(bool(recipe.paper_images) == bool(recipe.reported) for recipe in all_recipes().values())


def test_alpha_and_steps_follow_the_data(tiny_dataset, tiny_backbone):
    config, notes = all_recipes()["trilite_imagenet"].configure({}, classes=10)
    assert (config.alpha, notes) == (5, ["alpha is 5: the paper's 500, scaled from 1000 classes to 10."])
    assert all_recipes()["trilite_imagenet"].configure({"alpha": "500"}, classes=10)[0].alpha == 500
    assert all_recipes()["trilite_imagenet"].configure({}, classes=1000) == (
        all_recipes()["trilite_imagenet"].config,
        [],
    )

    small = SMALL | {"backbone": tiny_backbone}
    assert spec_for(tiny_dataset, **small).config.alpha == 1.5
    assert [spec_for(tiny_dataset, **small, **more).config.steps for more in ({}, {"epochs": 2})] == [200, 8]


def test_a_stored_segment_run_keeps_the_sizes_that_were_its_defaults():
    assert all_recipes()["segment"].former.items() >= {"crop": 336, "patches": 144}.items()
