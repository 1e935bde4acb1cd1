"""The choices that help and shell completion offer match the registries."""

import pytest

from wfcli import choices
from wfcli.data.datasets.registry import DATASETS, LABELLED_DATASETS
from wfcli.formatting import format_choices, format_count
from wfcli.models.checkpoint import WEIGHTS_DIRECTORY, get_model_class
from wfcli.training.recipes import RECIPES


def test_datasets():
    assert set(choices.DATASETS) == {*DATASETS, *LABELLED_DATASETS["code"]}


def test_models_and_recipes():
    completing = {name for name in choices.MODELS if get_model_class(name).output in ("points", "field")}
    assert completing == set(choices.COMPLETING_MODELS)
    assert {path.stem for path in WEIGHTS_DIRECTORY.glob("*.safetensors")} == set(choices.SHIPPED_MODELS)
    assert {recipe for _, recipe in RECIPES} == set(choices.RECIPES)
    assert {model for model, recipe in RECIPES if recipe == choices.DEFAULT_RECIPE} == set(choices.MODELS)


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [
        (format_count(1, "vertex", "vertices"), "1 vertex"),
        (format_count(2000, "vertex", "vertices"), "2,000 vertices"),
        (format_count(0, "shape"), "0 shapes"),
        (format_choices(["a"]), "a"),
        (format_choices(["a", "b", "c"], "b"), "a, b (default) or c"),
    ],
)
def test_phrases(phrase, expected):
    assert phrase == expected
