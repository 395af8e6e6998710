"""The entry point of every workflow."""

from contextlib import ExitStack

from ..engine.runtime import execution
from ..engine.runtime.compiler import notify_on_compilation
from ..exceptions import import_extra
from ..params.estimators import KernelParameters
from ..params.files import ClusterParameters, OutputParameters, ReportParameters
from ..params.spec import get_parameter_specs, validate_parameters
from .compare import run_comparison
from .fit import run_fit
from .outputs import check_outputs
from .predict import run_prediction
from .request import ComparisonRequest, FitRequest, Log, PredictionRequest
lazy from ..engine.runtime.dask_backend import on_cluster

_COMPILATION_NOTICE = "Compiling the engine. This happens once, and takes several seconds."
_SCHEDULER_TIMEOUT_SECONDS = 10


def run_workflow(request: FitRequest | PredictionRequest, log: Log, notify: Log) -> None:
    """Check the outputs, read the input, fit, compare or load models, and write the results.

    Parameters
    ----------
    request : FitRequest, ComparisonRequest or PredictionRequest
    log : callable
        Receives the summaries, as text.
    notify : callable
        Receives notices about the run itself.
    """
    validate_parameters(get_parameter_specs(KernelParameters), request.options)
    check_outputs(request)
    with ExitStack() as stack:
        stack.enter_context(notify_on_compilation(lambda: notify(_COMPILATION_NOTICE)))
        if address := request.select(ClusterParameters).scheduler:
            distributed = import_extra("distributed", "dask")
            client = distributed.Client(address, timeout=_SCHEDULER_TIMEOUT_SECONDS)
            stack.enter_context(on_cluster(stack.enter_context(client)))
        shared = KernelParameters(**request.select_values(KernelParameters))
        stack.enter_context(execution.parallel_context(shared.n_jobs, shared.progress))
        if isinstance(request, ComparisonRequest):
            run_comparison(request, log)
        elif isinstance(request, FitRequest):
            run_fit(request, log)
        else:
            run_prediction(request)
    report = request.select(ReportParameters)
    paths = [request.select(OutputParameters).output, report.figure, report.report, report.save]
    if any(paths):
        log(f"\nWrote {', '.join(str(path) for path in paths if path)}")
