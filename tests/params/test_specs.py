"""One declaration gives an option its validation, its docstring entry and its flag."""

from typing import Literal

import click
import pytest

import geoweighted as gw
from geoweighted.cli.options import make_options
from geoweighted.cli.spelling import format_reference
from geoweighted.extend import VariablesModel
from geoweighted.messages import Hint, Message, Option, render_message, use_reference_formatter
from geoweighted.params.commands import COMMANDS
from geoweighted.params.spec import get_parameter_specs, parameter
from geoweighted.params.value_types import POSITIVE_INT

from ..support import layers

type Direction = Literal["up", "down"]


class ExtendedSummary(gw.GWSummary):
    """A model with one more option.

    Parameters
    ----------
    $parameters
    """

    trim_count: int = parameter(default=2, type=POSITIVE_INT, help="Rows to trim, if ``fixed``.")


class AnnotatedModel(VariablesModel):
    direction: Direction = "up"
    is_signed: bool = False


def test_a_declaration_gives_validation_a_docstring_and_a_flag():
    with pytest.raises(ValueError, match="trim_count=0 must be an integer, 1 or more"):
        ExtendedSummary("x0", trim_count=0).fit(layers.make_layer())
    assert "trim_count : int, default 2\n    Rows to trim" in ExtendedSummary.__doc__
    specs = get_parameter_specs(ExtendedSummary)
    command = click.Command("run", params=make_options(specs["trim_count"], specs))
    context = command.make_context("run", ["--trim-count", "5"])
    assert context.params == {"trim_count": 5}
    assert "Rows to trim, if --fixed." in command.get_help(context)


@pytest.mark.parametrize("options", [{"direction": "left"}, {"is_signed": "False"}])
def test_a_plain_annotation_is_validated_also_through_an_alias(options):
    with pytest.raises(ValueError, match="is not one of"):
        AnnotatedModel("x0", **options).fit(layers.make_layer())


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_a_command_declares_the_options_of_its_estimator(command):
    specs = get_parameter_specs(command.parameters)
    defaults = {name: spec.default for name, spec in specs.items()}
    assert getattr(gw, command.estimator)().get_params() == defaults


def test_a_nested_message_is_spelled_for_each_interface():
    column = "fixed=True"  # a user's text is never respelled
    cause = ValueError(Message(t"{column!r} needs {Option('fixed', False)}"))
    message = Message(t"{1234:,}: {cause}, {Option('bandwidth', {'a': 3})} or {Hint('C()', '-c')}")
    assert message == "1,234: 'fixed=True' needs fixed=False, bandwidth={'a': 3} or C()"
    specs = get_parameter_specs(gw.MGWR)
    with use_reference_formatter(lambda reference: format_reference(specs, reference)):
        spelled = render_message(ValueError(message))
    assert spelled == "1,234: 'fixed=True' needs --adaptive, --bandwidth a=3 or -c"
    assert render_message(message) == message
