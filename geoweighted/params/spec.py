"""`ParameterSpec`, and the classes whose attributes declare them."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from enum import Enum
from functools import cache
from typing import Annotated, Any, Literal, TypeAliasType, dataclass_transform, get_args, get_origin

from .value_types import BOOLEAN, ValueType, make_choice_type

_METADATA_KEY = "geoweighted"
_UNCHECKED = ValueType("object")


class HelpGroup(Enum):
    """The headings of ``--help``, in order."""

    MODEL = "Model"
    WINDOW = "Kernel and bandwidth"
    TIME = "Time and other distances"
    INFERENCE = "Inference"
    VALIDATION = "Cross-validation"
    POST_ESTIMATION = "After the fit"
    INPUT = "Input"
    OUTPUT = "Output"
    GRID = "Grids"
    EXECUTION = "Execution"


@dataclass(frozen=True)
class ParameterSpec:
    """Everything about one option.

    Attributes
    ----------
    name : str
        The Python keyword.
    type : ValueType
    default : object
    help : str
        One text for the docstring and for ``--help``. A name in double backticks that is another
        option appears there as its flag.
    flag : str or None
        As click declares it, such as ``"--fixed/--adaptive"``. None if there is no flag.
    group : HelpGroup
    """

    name: str
    type: ValueType = _UNCHECKED
    default: object = None
    help: str = ""
    flag: str | None = None
    group: HelpGroup = HelpGroup.MODEL

    def validate(self, value: object) -> None:
        """Raise a ValueError unless ``value`` has this option's type."""
        allows_none = self.default is None or self.type.description.endswith(" or None")
        if self.type.check and not (value is None and allows_none):
            self.type.check(self.name, value)


def parameter(
    *,
    default: Any,
    help: str,
    type: ValueType | None = None,
    group: HelpGroup = HelpGroup.MODEL,
    flag: str | None = "",
    kw_only: bool = True,
) -> Any:
    """Declare an option as an annotated attribute of `EstimatorParameters` or `ParameterSet`.

    Parameters
    ----------
    default, help, group
        As in `ParameterSpec`.
    type : ValueType, optional
        Required unless the annotation is ``bool`` or a ``Literal``.
    flag : str or None, optional
        By default the name with dashes. None for an option that only Python takes.
    kw_only : bool
        False lets the constructor take the option by position.
    """
    spec = ParameterSpec("", type or _UNCHECKED, default, help, flag, group)
    return field(default=default, kw_only=kw_only, metadata={_METADATA_KEY: spec})


@cache
def get_parameter_specs(owner: Callable[..., object]) -> Mapping[str, ParameterSpec]:
    """Return the specs of a dataclass's fields or of a function's arguments, by name.

    What `parameter` did not declare, such as an option of a user's own model, gets a spec from
    its annotation.
    """
    if not is_dataclass(owner):
        arguments = inspect.signature(owner, annotation_format=Format.FORWARDREF).parameters
        return {
            name: ParameterSpec(name, _infer_type(argument.annotation), argument.default)
            for name, argument in arguments.items()
        }
    specs = {}
    for attribute in fields(owner):
        default = None if attribute.default is MISSING else attribute.default
        spec = attribute.metadata.get(_METADATA_KEY, ParameterSpec("", default=default))
        value_type = _infer_type(attribute.type) if spec.type is _UNCHECKED else spec.type
        flag = "--" + attribute.name.replace("_", "-") if spec.flag == "" else spec.flag
        specs[attribute.name] = replace(spec, name=attribute.name, type=value_type, flag=flag)
    return specs


def _infer_type(annotation: object) -> ValueType:
    """Map ``bool``, a ``Literal`` or ``Annotated[..., ValueType]`` to its type, through aliases."""
    while isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    if annotation is bool:
        return BOOLEAN
    if get_origin(annotation) is Literal:
        return make_choice_type(*get_args(annotation))
    if get_origin(annotation) is Annotated and isinstance(get_args(annotation)[1], ValueType):
        return get_args(annotation)[1]
    return _UNCHECKED


def validate_parameters(specs: Mapping[str, ParameterSpec], values: Mapping[str, object]) -> None:
    """Validate each of ``values`` that has a spec."""
    for name, spec in specs.items():
        if name in values:
            spec.validate(values[name])


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(parameter, field))
class EstimatorParameters:
    """A subclass's annotated attributes are its constructor's keyword arguments.

    As scikit-learn requires, the constructor only stores them, and ``fit`` validates them.
    """

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        dataclass(kw_only=True, eq=False, repr=False)(cls)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(parameter,))
class ParameterSet:
    """A frozen set of options, which are validated when it is constructed."""

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        dataclass(kw_only=True, frozen=True)(cls)

    def __post_init__(self) -> None:
        owner: type = type(self)
        validate_parameters(get_parameter_specs(owner), vars(self))
