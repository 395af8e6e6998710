"""Makes click options from `ParameterSpec`s."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..params.spec import HelpGroup, ParameterSpec
from ..params.value_types import BOOLEAN
from .spelling import get_flag

NEGATION_PREFIX = "no_"  # of the parameter that holds --no-X, for an X that also takes a value


class GroupedOption(click.Option):
    """An option that ``--help`` lists under the heading of its ``group``."""

    group = HelpGroup.MODEL


def takes_optional_value(spec: ParameterSpec) -> bool:
    """Return True for an option such as ``--standardize``: alone it is true, or it takes a word."""
    choices = spec.type.choices
    has_true = any(choice is True for choice in choices)
    return has_true and spec.type is not BOOLEAN and "/" not in (spec.flag or "")


def make_options(
    spec: ParameterSpec, specs: Mapping[str, ParameterSpec], is_required: bool = False
) -> list[GroupedOption]:
    """Return the click options of ``spec``. Its help may refer to the command's other ``specs``."""
    flag = spec.flag or ""
    help_text = format_help(spec.help, specs)
    if spec.type is BOOLEAN or "/" in flag:
        if spec.default is True and "/" not in flag:
            flag = f"{flag}/--no-{flag.removeprefix('--')}"
        default = spec.default if isinstance(spec.default, bool) else None
        option = GroupedOption([flag, spec.name], is_flag=True, default=default, help=help_text)
        return [_assign_group(option, spec.group)]
    option = GroupedOption(
        [*flag.split(), spec.name],
        type=_select_click_type(spec),
        callback=partial(_parse_value, spec),
        metavar=None if spec.type.choices else spec.type.metavar,
        required=is_required,
        help=help_text,
        **_describe_default(spec),
    )
    options = [option]
    if takes_optional_value(spec):
        option.help = f"{help_text} Without a value it means true."
        negation = [f"--no-{flag.removeprefix('--')}", NEGATION_PREFIX + spec.name]
        options.append(GroupedOption(negation, is_flag=True, help=f"The same as {flag} false."))
    return [_assign_group(option, spec.group) for option in options]


def format_help(text: str, specs: Mapping[str, ParameterSpec]) -> str:
    """Replace the names in double backticks by their flags."""
    return re.sub(
        r"``(\w+)``",
        lambda match: get_flag(specs[match[1]]) if match[1] in specs else match[1],
        text,
    )


def _describe_default(spec: ParameterSpec) -> dict[str, Any]:
    """Return click's ``default``, which only ``--help`` shows, if there is one to show."""
    return {} if spec.default in (None, "") else {"default": str(spec.default)}


def _assign_group(option: GroupedOption, group: HelpGroup) -> GroupedOption:
    option.group = group
    return option


def _select_click_type(spec: ParameterSpec) -> click.ParamType:
    if spec.type.choices:
        return click.Choice([str(choice).lower() for choice in spec.type.choices], False)
    if spec.type.parse is Path:
        return click.Path(exists=spec.type.must_exist)
    return click.STRING


def _parse_value(spec: ParameterSpec, context: object, option: object, text: str | None) -> object:
    if text is None:
        return None
    if spec.type.choices:
        return next(choice for choice in spec.type.choices if str(choice).lower() == text)
    try:
        return spec.type.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error
