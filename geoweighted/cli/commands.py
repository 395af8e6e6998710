"""The commands. Nothing heavy is imported until one of them runs."""

import atexit
import gc
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .. import workflow
from ..messages import render_message, use_reference_formatter
from ..params.commands import COMMANDS, COMPARE_COMMAND, CommandSpec, list_predict_options
from ..params.spec import HelpGroup, ParameterSpec
from ..params.value_types import BOOLEAN
from ..version import __version__
from .options import NEGATION_PREFIX, GroupedOption, make_options, takes_optional_value
from .spelling import format_reference, get_flag

type Request = workflow.FitRequest | workflow.PredictionRequest

_INPUT_FILE = click.Path(exists=True, path_type=Path)
_DEFAULT_SEED = 0  # so that the same command gives the same files
# Importing the libraries would otherwise trigger about a hundred collections.
_COLLECTION_THRESHOLD = 10**6


class _WorkflowCommand(click.Command):
    """A command whose options come from specs, and which runs the request that they make."""

    def __init__(
        self,
        name: str,
        help_text: str,
        arguments: list[click.Argument],
        specs: Iterable[ParameterSpec],
        required_name: str,
        build_request: Callable[[dict[str, Any]], Request],
    ) -> None:
        self.specs = {spec.name: spec for spec in specs}
        self._build_request = build_request
        options = [
            option
            for spec in self.specs.values()
            for option in make_options(spec, self.specs, spec.name == required_name)
        ]
        super().__init__(name, help=help_text, params=[*arguments, *options])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Rewrite a flag with an optional value, such as ``--standardize``, as ``FLAG=true``.

        That applies unless the next word is one of its choices. click would otherwise take INPUT
        for the value.
        """
        for spec in filter(takes_optional_value, self.specs.values()):
            words = [str(choice).lower() for choice in spec.type.choices]
            for index, (word, next_word) in enumerate(pairwise([*args, ""])):
                if word == get_flag(spec) and next_word.lower() not in words:
                    args[index] = f"{word}=true"
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the options under the headings of their groups."""
        options = [option for option in self.params if isinstance(option, GroupedOption)]
        for group in HelpGroup:
            records = [option.get_help_record(ctx) for option in options if option.group is group]
            if records:
                with formatter.section(group.value):
                    formatter.write_dl([record for record in records if record])

    def invoke(self, ctx: click.Context) -> None:
        """Run the workflow, and print its warnings and errors with options spelled as flags."""
        gc.set_threshold(_COLLECTION_THRESHOLD)
        atexit.register(gc.freeze)  # or the interpreter would collect them all on exit
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        request = self._build_request(self._collect_given_values(ctx))
        formatter = partial(format_reference, self.specs)
        with (
            warnings.catch_warnings(),
            use_reference_formatter(formatter),
            _exit_cleanly_on_sigterm(),
        ):
            warnings.showwarning = _show_warning
            try:
                workflow.run_workflow(request, click.echo, partial(click.echo, err=True))
            except (ValueError, OSError, ImportError, MemoryError) as error:
                message = render_message(error) or "There is not enough memory."
                raise click.ClickException(message) from error

    def _collect_given_values(self, context: click.Context) -> dict[str, Any]:
        """Return the values on the command line. The library applies the defaults."""
        values = {
            name: value
            for name, value in context.params.items()
            if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        }
        for spec in filter(takes_optional_value, self.specs.values()):
            if values.pop(NEGATION_PREFIX + spec.name, False):
                values[spec.name] = False
        return values


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {render_message(message)}", err=True)


def _list_fit_options(command: CommandSpec) -> list[ParameterSpec]:
    """Return the command's options, with a switch for each post-estimation step that has one."""
    switches = [
        ParameterSpec(step.method, BOOLEAN, False, step.help, step.flag, HelpGroup.POST_ESTIMATION)
        for step in command.post_estimation
        if step.flag
    ]
    options = [
        replace(spec, default=_DEFAULT_SEED) if spec.name == "random_state" else spec
        for spec in command.list_options()
    ]
    return [*switches, *options]


def _build_fit_request(command: CommandSpec, values: Mapping[str, Any]) -> Request:
    """Build the request, with the post-estimation steps that a switch or an option selects.

    ``random_state`` defaults to `_DEFAULT_SEED`, so that a command is reproducible.
    """
    options = {"random_state": _DEFAULT_SEED, **values}
    steps = tuple(
        step
        for step in command.post_estimation
        if options.pop(step.method, False) or any(name in options for name in step.implied_by)
    )
    return workflow.FitRequest(options.pop("path"), options, command, steps)


def _build_comparison_request(values: Mapping[str, Any]) -> Request:
    options = {"random_state": _DEFAULT_SEED, **values}
    return workflow.ComparisonRequest(options.pop("path"), options, COMPARE_COMMAND)


def _build_prediction_request(values: Mapping[str, Any]) -> Request:
    options = dict(values)
    return workflow.PredictionRequest(options.pop("path"), options, options.pop("model"))


@click.group(
    context_settings={
        "show_default": True,
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
    }
)
@click.version_option(__version__, prog_name="geoweighted")
def main() -> None:
    """Geographically weighted analysis of a GIS layer, a raster or a table."""


@contextmanager
def _exit_cleanly_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into SystemExit, so that an interrupted write removes its temporary files."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _register_commands() -> None:
    model_argument = click.Argument(["model"], metavar="MODEL", type=_INPUT_FILE)
    input_argument = click.Argument(["path"], metavar="INPUT", type=_INPUT_FILE)
    for command in COMMANDS:
        main.add_command(
            _WorkflowCommand(
                command.name,
                command.help,
                [input_argument],
                _list_fit_options(command),
                "response",
                partial(_build_fit_request, command),
            )
        )
    main.add_command(
        _WorkflowCommand(
            COMPARE_COMMAND.name,
            COMPARE_COMMAND.help,
            [input_argument],
            _list_fit_options(COMPARE_COMMAND),
            "response",
            _build_comparison_request,
        )
    )
    main.add_command(
        _WorkflowCommand(
            "predict",
            "The results of a saved model at new rows.",
            [model_argument, input_argument],
            list_predict_options(),
            "output",
            _build_prediction_request,
        )
    )


_register_commands()
