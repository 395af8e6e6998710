"""The workflow that compares the regressions of one formula."""

import geoweighted

from ..io.write import write_layer
from ..params.files import ColumnParameters, OutputParameters
from ..params.model_selection import ComparisonParameters, FoldParameters
from ..results.summary import Section, Summary
from .fit import read_estimator_options, read_model_rows
from .request import FitRequest, Log


def run_comparison(request: FitRequest, log: Log) -> None:
    """Read the input, cross-validate the models, print their table and write it."""
    folds = request.select(FoldParameters)
    request, rows = read_model_rows(request)
    options = read_estimator_options(request, rows)
    has_blocks = bool(
        request.select(ComparisonParameters).blocks or folds.block_size or folds.buffer
    )
    table = geoweighted.compare_models(
        options.pop("formula"),
        rows.table,
        cv=geoweighted.SpatialKFold(**vars(folds)) if has_blocks else folds.n_splits,
        geometry=rows.locations,
        sample_weight=request.select(ColumnParameters).sample_weight,
        random_state=folds.random_state,
        **options,
    )
    settings: dict[str, object] = {
        "Folds": f"{folds.n_splits}, of {'spatial blocks' if has_blocks else 'sites at random'}",
        "Loss": f"mean {table.attrs['loss']}",
    }
    note = (
        f"{table['cv_loss'].idxmin()} has the lowest held-out loss. cv_loss_se is the standard "
        "error of each model's difference from it."
    )
    sections: dict[str, Section] = {
        "Settings": settings,
        "Models": table.rename_axis(None).astype(object),
        "Notes": [note],
    }
    log(Summary.from_sections("Comparison of models", sections))
    output = request.select(OutputParameters)
    if output.output is not None:
        write_layer(table.reset_index(), output.output, None, output.overwrite, settings)
