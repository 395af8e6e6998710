"""The declaration of local results, and the columns and tables that they become."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..engine import Array
from ..exceptions import format_names
from ..messages import Message, Option
from ..spatial.locations import Places
from ..spatial.validation import require_columns
from .labels import NO_LABELS, Labels
from .symbology import ColorScale


@dataclass(frozen=True)
class UncertaintyMask:
    """The rule by which another result marks a field's values as uncertain.

    Attributes
    ----------
    field_name : str
        The field that holds the evidence. Its axes have the labels of the masked field's first.
    reason : str
        The legend entry, such as ``"not significant"``.
    threshold : float or None
        A value is uncertain where the evidence is below this, and not where it is NaN. With None
        the evidence is Boolean, and a value is uncertain where it is False.
    includes_previous : bool
        Whether the evidence of the previous label counts too. An eigenvalue gap, for example,
        lies between two components, and makes both uncertain.
    """

    field_name: str
    reason: str
    threshold: float | None = None
    includes_previous: bool = False

    def find_uncertain(self, evidence: Array) -> Array:
        """Return True where ``evidence`` fails the rule."""
        return np.logical_not(evidence) if self.threshold is None else evidence < self.threshold


@dataclass(frozen=True)
class StyleSpec:
    """The request for a QGIS style for each column of a field.

    Attributes
    ----------
    is_default : bool
        Whether the layer opens in this field's first style.
    labels : sequence or None
        The labels of the first axis that get a style, in order. With None all do.
    name_suffix : str
        Text that follows the column's title in the style's name.
    integer_colors : sequence of str or None
        Gives each integer from 1 a class of its own, in these colours, which repeat if necessary.
    """

    is_default: bool = False
    labels: Sequence[Hashable] | None = None
    name_suffix: str = ""
    integer_colors: Sequence[str] | None = None


@dataclass(frozen=True, eq=False)
class Field:
    """One local result, such as the loadings. A `Method` declares it, and a fit gives it values.

    Parameters
    ----------
    column : str or None
        The pattern of the column names, with a ``{}`` for each label axis. With None the result
        is not exported.
    labels : sequence of sequences, optional
        The labels along each leading axis of ``values``.
    categories : sequence of str, optional
        The class names of a categorical result. Its values are indices into them, or -1 if missing.
    diverges : bool or collection of labels, optional
        Whether zero is the midpoint of the colour scale, or the labels for which it is. By default,
        and for the other labels, it is if the values have both signs.
    is_integer : bool, default False
        Whether the columns hold nullable integers.
    values : ndarray of shape (..., place_count)
        Read-only, with an axis for each list of ``labels``. NaN means that there is no result.
    title : str, optional
        The pattern of the columns' titles, with a ``{}`` for each label axis. By default it is
        derived from ``column``: ``"mean_{}"`` gives ``"Mean of {}"``.
    unit : str, optional
        The label of the colour bar, such as ``"degrees"``.
    color_limit : float, optional
        A diverging scale spans ``-color_limit`` to ``color_limit``. By default the values set it.
    mask : UncertaintyMask, optional
        The rule that marks values as uncertain on maps and in styles.
    style : StyleSpec, optional
        Requests QGIS styles. If no field of a model does, every exported field gets them.
    """

    column: str | None
    labels: Sequence[Sequence[Hashable]] = ()
    categories: Sequence[str] | None = None
    diverges: bool | Collection[Hashable] | None = None
    is_integer: bool = False
    values: Array = field(default_factory=lambda: np.empty(0), repr=False)
    _: KW_ONLY
    title: str | None = None
    unit: str = ""
    color_limit: float | None = None
    mask: UncertaintyMask | None = None
    style: StyleSpec | None = None

    def with_values(self, values: Array) -> Field:
        """Return a copy with a read-only view of ``values``. Text is encoded as categories."""
        categories = self.categories
        if values.dtype.kind in "OU":
            codes, names = pd.factorize(values.ravel(), sort=True)
            values = codes.reshape(values.shape)
            categories = list(map(str, names))
        values = values.view()
        values.flags.writeable = False
        return replace(self, values=values, categories=categories)

    @property
    def values_per_location(self) -> int:
        """The number of values at each place."""
        return math.prod(map(len, self.labels))

    def iter_columns(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Yield the name of each exported column, and its index into `values`."""
        if self.column is not None:
            for index in np.ndindex(*map(len, self.labels)):
                yield ResultColumn(self, index).name, index


class ResultColumn(NamedTuple):
    """The slice of a field that has one value for each place.

    Attributes
    ----------
    field : Field
    label_indices : tuple of int
        The index along each of the field's label axes.
    """

    field: Field
    label_indices: tuple[int, ...] = ()

    @property
    def labels(self) -> list[Hashable]:
        """The column's label on each axis."""
        axes = zip(self.field.labels, self.label_indices, strict=True)
        return [labels[index] for labels, index in axes]

    @property
    def name(self) -> str:
        """The name under which the column is exported."""
        return str(self.field.column).format(*map(_format_label, self.labels))

    @property
    def values(self) -> Array:
        """The values, in the order of the query points."""
        return self.field.values[self.label_indices]

    @property
    def color_scale(self) -> ColorScale:
        """The field's colour scale, for this column's labels."""
        diverges = self.field.diverges
        if isinstance(diverges, Collection):
            diverges = any(label in diverges for label in self.labels) or None
        return ColorScale(diverges, self.field.color_limit)

    def format_title(self, labels: Labels = NO_LABELS) -> str:
        """Return the title, with variables and terms under their display ``labels``."""
        pattern = self.field.title or _derive_title(self.field)
        return pattern.format(*map(labels, self.labels))


def _format_label(label: Hashable) -> str:
    """Format a label for a column name. A pair of variables becomes ``a__b``."""
    return "__".join(map(str, label)) if isinstance(label, tuple) else str(label)


def _derive_title(untitled_field: Field) -> str:
    """Build a title pattern from a column pattern: ``"local_z_{}"`` gives ``"Local z of {}"``."""
    words = str(untitled_field.column).replace("{}", " ").replace("_", " ").split()
    quantity = " ".join(words)
    placeholders = ", ".join("{}" for _ in untitled_field.labels)
    return " of ".join(filter(None, [quantity[:1].upper() + quantity[1:], placeholders]))


def build_column_layout(fields: Mapping[str, Field]) -> dict[str, ResultColumn]:
    """Return every exported column by its name, in the order of export.

    Columns whose names start with a label, such as ``pc1``, come first and are grouped by it.
    """
    named_columns = [
        (name, ResultColumn(result_field, index))
        for result_field in fields.values()
        for name, index in result_field.iter_columns()
    ]
    named_columns.sort(key=lambda item: _get_group_index(item[1]))
    layout = dict(named_columns)
    if len(layout) < len(named_columns):
        names = pd.Index([name for name, _ in named_columns])
        raise ValueError(f"Two results would be called {format_names(names[names.duplicated()])}.")
    return layout


def _get_group_index(column: ResultColumn) -> float:
    """Return the index of the label that starts the column's name, or infinity if none does."""
    return column.label_indices[0] if str(column.field.column).startswith("{") else math.inf


def check_columns_are_free(table: pd.DataFrame, result_names: Iterable[str], prefix: str) -> None:
    """Raise ValueError if a prefixed result name is already a column of ``table``."""
    conflicts = [prefix + name for name in result_names if prefix + name in table]
    if conflicts:
        raise ValueError(
            Message(
                t"The layer already has the result columns {format_names(conflicts)}. Give the "
                t"results other names, as with {Option('prefix', 'gw_')}."
            )
        )


@dataclass(frozen=True, eq=False)
class LocalResults:
    """The fields of a model, evaluated at some places.

    ``results[name]`` is a field's array, in the order of the query points. Series and frames have
    the index and row order of the places' table, with missing values for rows without results.
    """

    places: Places
    fields: Mapping[str, Field]

    @classmethod
    def from_arrays(
        cls, places: Places, declared: Mapping[str, Field], values: Mapping[str, Array]
    ) -> LocalResults:
        """Attach ``values`` to the ``declared`` fields of the same names.

        A field without values is omitted. Values without a field are kept, but not exported.
        """
        undeclared = {name: Field(None) for name in values if name not in declared}
        fields = {
            name: result_field.with_values(values[name])
            for name, result_field in {**declared, **undeclared}.items()
            if name in values
        }
        return cls(places, fields)

    def __getitem__(self, name: str) -> Array:
        return self.fields[name].values

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def __or__(self, other: LocalResults) -> LocalResults:
        return replace(self, fields={**self.fields, **other.fields})

    def get_in_table_order(self, name: str) -> Array:
        """Return a field's values, with the last axis in the table's row order."""
        return self.places.to_table_order(self[name])

    def build_series(self, values: Array, name: Hashable) -> pd.Series:
        """Convert one value for each query point to a Series on the table's index."""
        return pd.Series(
            self.places.to_table_order(values), self.places.table.index, name=name, copy=False
        )

    def build_frame(self, values: Array, columns: Sequence[Hashable] | pd.Index) -> pd.DataFrame:
        """Convert an array of shape (..., query_count) to a frame on the table's index."""
        flat = self.places.to_table_order(values.reshape(len(columns), len(self.places.rows)))
        return pd.DataFrame(flat.T, self.places.table.index, columns, copy=False)

    def get_field_frame(self, name: str, levels: Sequence[str] | None = None) -> pd.DataFrame:
        """Return a field with a column for each label, or a MultiIndex with these ``levels``."""
        labels = self.fields[name].labels
        if levels is None:
            return self.build_frame(self[name], labels[0])
        pairs = list(product(*labels) if len(labels) > 1 else labels[0])
        return self.build_frame(self[name], pd.MultiIndex.from_tuples(pairs, names=levels))

    def get_column_fields(self) -> dict[str, Field]:
        """Return the exported columns by name, each as a field without label axes."""
        return {
            name: Field(
                name,
                categories=column.field.categories,
                is_integer=column.field.is_integer,
                values=column.values,
            )
            for name, column in build_column_layout(self.fields).items()
        }

    def select_column(self, field_name: str, *label_indices: int) -> ResultColumn:
        """Return the column of a field at one index along each label axis."""
        return ResultColumn(self.fields[field_name], label_indices)

    def find_result_column(self, name: Hashable) -> ResultColumn | None:
        """Return the exported column of this name, or None if there is none."""
        return build_column_layout(self.fields).get(name) if isinstance(name, str) else None

    def get_column(self, name: Hashable) -> pd.Series:
        """Return a result column, or else a column of the table."""
        table = self.places.table
        layout = build_column_layout(self.fields)
        require_columns([*table.columns.difference(list(layout), sort=False), *layout], [name])
        if name not in layout:
            return table[name]
        return pd.Series(self._decode_column(layout[str(name)]), table.index, name=name)

    def get_column_title(self, name: Hashable, labels: Labels = NO_LABELS) -> str:
        """Return the title of a result column, or the display label of any other column."""
        column = self.find_result_column(name)
        return labels.format_column(name) if column is None else column.format_title(labels)

    def get_mask_columns(self, column: ResultColumn) -> list[ResultColumn]:
        """Return the columns that hold the evidence for a column's uncertainty mask, if any."""
        mask = column.field.mask
        if mask is None or mask.field_name not in self:
            return []
        evidence = self.fields[mask.field_name]
        axes = zip(evidence.labels, column.labels, strict=False)
        indices = tuple(list(labels).index(label) for labels, label in axes)
        columns = [ResultColumn(evidence, indices)]
        if mask.includes_previous and indices[0] > 0:
            columns.append(ResultColumn(evidence, (indices[0] - 1, *indices[1:])))
        return columns

    def find_uncertain_rows(self, column: ResultColumn) -> Array | None:
        """Return whether each table row's value is uncertain, or None if no mask applies."""
        mask = column.field.mask
        mask_columns = self.get_mask_columns(column)
        if mask is None or not mask_columns:
            return None
        evidence = np.array([mask_column.values for mask_column in mask_columns])
        return self.places.to_table_order(mask.find_uncertain(evidence).any(axis=0))

    def join_to_table(self, prefix: str = "") -> pd.DataFrame:
        """Return a copy of the table with the result columns, none of which it may already have."""
        layout = build_column_layout(self.fields)
        check_columns_are_free(self.places.table, layout, prefix)
        table = self.places.to_layer()
        columns = {prefix + name: self._decode_column(column) for name, column in layout.items()}
        frames = [table.reset_index(drop=True), pd.DataFrame(columns, copy=False)]
        return pd.concat(frames, axis=1).set_axis(table.index)

    def _decode_column(self, column: ResultColumn) -> Array:
        """Return a column in the table's row order, as floats, nullable integers or class names."""
        values = self.places.to_table_order(column.values)
        if column.field.is_integer:
            return pd.array(values, "Int64")
        if column.field.categories is None:
            return values
        return np.array([*column.field.categories, None], object)[values]
