import re

import pytest
import typer.main

from greenroom.cli.main import app
from greenroom.cli.merge_recipe import recipe_of
from greenroom.client.specs import with_changes
from greenroom.core.io.proto_json import fill
from greenroom.v1.job_pb2 import TrainSpec
from greenroom.v1.panel_pb2 import PanelSpec
from greenroom.v1.submission_pb2 import Spec

COMMANDS = {
    f"{name} {subname}".strip(): command
    for name, parent in typer.main.get_command(app).commands.items()
    for subname, command in getattr(parent, "commands", {"": parent}).items()
}


def set_example(command):
    (option,) = (parameter for parameter in COMMANDS[command].params if "--set" in parameter.opts)
    return re.search(r"such as (\S+)\.", option.help)[1]


@pytest.mark.parametrize(
    ("command", "kind"),
    [("submit", Spec), ("quantize", Spec), ("train", TrainSpec), ("challenge", TrainSpec), ("panel run", PanelSpec)],
)
def test_the_example_of_set_is_a_setting_of_that_command(command, kind):
    assert fill(spec := kind(), with_changes({}, [set_example(command)], kind)) == [] and spec.ListFields()


def test_the_example_of_set_for_a_merge_weights_its_models():
    recipe = recipe_of(["a", "b"], "linear", None, None, [set_example("merge")])
    assert [float(model["parameters"]["weight"]) for model in recipe["models"]] == [3, 1]


def test_every_command_has_a_json_flag_and_explains_each_argument():
    for name, command in COMMANDS.items():
        assert command.help and "--json" in command.params[-1].opts, name
        assert all(parameter.help for parameter in command.params), name
