"""A fit whose input has been read and checked, and which has not run yet."""

from collections.abc import Callable, Mapping
from typing import Any

from ..io.raster_input import RasterLike, resolve_output_grid
from ..models.method import Method
from ..params.decorators import with_parameters
from ..params.files import GridParameters
from ..results.fields import Field, build_column_layout
from ..spatial.grid import Mask
from ..spatial.raster_grid import CellTable


class PreparedFit[Estimator]:
    """What ``prepare`` returns. It lets a program check its outputs before a long fit."""

    def __init__(
        self,
        method: Method,
        declare_findings: Callable[[Any, str, Mapping[str, Any]], Mapping[str, Field]],
        run: Callable[[], Estimator],
    ) -> None:
        self._method = method
        self._declare_findings = declare_findings
        self._run = run

    def run(self) -> Estimator:
        """Choose the bandwidth and fit.

        Returns
        -------
        estimator
            The estimator that was prepared, fitted.
        """
        return self._run()

    def list_columns(self, findings: Mapping[str, Mapping[str, Any]] | None = None) -> list[str]:
        """List the result columns that the fit will have.

        Parameters
        ----------
        findings : mapping, optional
            Also list those of these methods, given their arguments: ``{"intervals": {}}``.

        Returns
        -------
        list of str
        """
        fields = dict(self._method.fields())
        for name, options in (findings or {}).items():
            fields |= self._declare_findings(self._method, name, options)
        return list(build_column_layout(fields))

    @with_parameters(GridParameters)
    def select_cells(
        self,
        cell_size: float | None = None,
        *,
        like: RasterLike = None,
        mask: Mask = None,
        max_distance: float | None = None,
    ) -> CellTable | None:
        """Select the raster cells on which to evaluate the model, as ``to_raster`` does.

        Parameters
        ----------
        $cell_size
        $like
        $mask
        $max_distance

        Returns
        -------
        CellTable or None
            A value for ``at`` or ``like``. None stands for all cells of the fitted raster.
        """
        cells = resolve_output_grid(self._method, cell_size, like, mask, max_distance)
        return cells and CellTable(*cells)
