"""The commands. They import numerical libraries only when they run, so that --help is fast."""

import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import typer

import steadfact as sf
from steadfact.cli import options
from steadfact.cli.command_signature import declare_options
from steadfact.cli.messages import print_error, print_warning
from steadfact.cli.output import ResultWriter
from steadfact.cli.settings import Settings

# The size of the table that `read` prints.
_PREVIEW_ROW_COUNT = 6
_PREVIEW_COLUMN_COUNT = 12
# Status 1 is for bad input, and 2 is for bad usage.
_NOT_CONVERGED_EXIT_STATUS = 3

app = typer.Typer(
    help="How many components do your data support, and what are they?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _validate_include_data(n: int | None, arguments: Mapping[str, object]) -> None:
    if n is not None and arguments["include_data"]:
        raise ValueError("--include-data needs raw rows, but with --n the data are a covariance matrix.")


def _get_fit_type(model: object) -> type:
    return sf.FactorFit if isinstance(model, sf.FactorAnalysis) else sf.Parafac2Fit


def _exit_if_not_converged(result: sf.results.Result) -> None:
    """Exit if `result` is a posterior that failed its checks. A variational approximation has none."""
    if isinstance(result, sf.Posterior) and not (result.converged or result.approximate):
        raise typer.Exit(_NOT_CONVERGED_EXIT_STATUS)


@app.command("select")
@declare_options(
    options.DATA,
    options.STUDY,
    options.DEPENDENCE,
    options.FITTING,
    options.SEED,
    options.READING,
    options.OUTPUT,
)
def run_study(**arguments: object) -> None:
    """Refit on subsets and choose the rank that replicates."""
    settings = Settings(arguments)
    writer = ResultWriter(arguments, settings.data_paths, settings.config_paths)
    ranks = settings.ranks
    model: sf.protocol.Model = settings.build_model()
    writer.validate_directories(sf.Study, _get_fit_type(model))
    with settings.open_executor() as executor:
        study = sf.select_rank(
            model, settings.dataset, ranks, executor=executor, **settings.get_study_arguments()
        )
    writer.write_result(study, settings.dataset)


@app.command("fit")
@declare_options(
    options.DATA,
    options.RANK,
    options.COVARIANCE,
    options.DEPENDENCE,
    options.FITTING,
    options.SEED,
    options.READING,
    options.OUTPUT,
)
def fit_model(rank: int, n: int | None, **arguments: object) -> None:
    """Fit one rank to all the data."""
    _validate_include_data(n, arguments)
    settings = Settings(arguments)
    writer = ResultWriter(arguments, settings.data_paths, settings.config_paths)
    model = settings.build_model()
    writer.validate_directories(_get_fit_type(model))
    dependence = settings.get_dependence_arguments(
        has_rows=n is None and isinstance(model, sf.FactorAnalysis)
    )
    if n is None:
        fit = model.fit(
            settings.dataset, rank, seed=settings.seed, preprocess=settings.preprocess, **dependence
        )
        writer.write_result(fit, settings.dataset)
        return
    if settings.preprocess:
        raise ValueError("Preprocessing needs raw rows, but with --n the data are a covariance matrix.")
    if not isinstance(model, sf.FactorAnalysis):
        raise ValueError("--n is for factor analysis of a covariance matrix, not for PARAFAC2.")
    writer.write_result(model.fit_covariance(settings.dataset, n, rank, seed=settings.seed))


@app.command("sample")
@declare_options(
    options.DATA,
    options.RANK,
    options.COVARIANCE,
    options.SAMPLER,
    options.DEPENDENCE,
    options.ARVIZ,
    options.FACTOR_MODEL,
    options.SEED,
    options.READING,
    options.OUTPUT,
)
def sample_posterior(
    rank: int, n: int | None, chains: int, draws: int, sampler: str, **arguments: object
) -> None:
    """Draw from the posterior of a factor analysis."""
    _validate_include_data(n, arguments)
    settings = Settings(arguments)
    writer = ResultWriter(arguments, settings.data_paths, settings.config_paths)
    if settings.preprocess:
        raise ValueError("sample does not preprocess. Remove the key preprocess from the config file.")
    model = settings.build_model("fa")
    assert isinstance(model, sf.FactorAnalysis)
    writer.validate_directories(sf.Posterior, sf.FactorFit)
    posterior = sf.sample(
        model,
        settings.dataset,
        rank,
        chains=chains,
        draws=draws,
        sampler=sampler,
        n=n,
        seed=settings.seed,
        **settings.get_dependence_arguments(has_rows=n is None),
    )
    writer.write_result(posterior, settings.dataset if n is None else None)
    _exit_if_not_converged(posterior)


@app.command("read")
@declare_options(options.DATA, options.READING)
def preview_data(**arguments: object) -> None:
    """Show what would be fitted, and fit nothing."""
    import pandas as pd

    from steadfact.data.dataset import wrap_lines
    from steadfact.data.labels import escape_control_characters
    from steadfact.results.formatting import escape_table_labels

    dataset = Settings(arguments).read_dataset()
    print(wrap_lines(dataset.format_lines(abbreviate=False)), end="\n\n")
    first_table = escape_table_labels(pd.DataFrame(dataset.matrices[0]))
    preview = first_table.to_string(max_rows=_PREVIEW_ROW_COUNT, max_cols=_PREVIEW_COLUMN_COUNT)
    print(escape_control_characters(preview))


@app.command("show")
@declare_options(options.SAVED_RESULT, options.EXPORT)
def show_result(saved: Path, **arguments: object) -> None:
    """Print a saved result, and write its report, tables or figures."""
    writer = ResultWriter(arguments, [saved])
    result = sf.load(saved)
    writer.validate_directories(type(result), type(result.point_estimate))
    writer.write_result(result)
    _exit_if_not_converged(result)


@app.command("demo")
@declare_options(options.SEED, options.JSON)
def show_demo(seed: int | None, as_json: bool) -> None:
    """Choose the rank of two real data sets, one for each model."""
    from steadfact.cli.demo import run_demo

    run_demo(seed or 0, as_json)


def main(show_warning: Callable[..., None] = print_warning) -> None:
    """Run the command in `sys.argv`. Bad input gives a message and exit status 1, not a traceback."""
    # A label that the terminal cannot encode must not prevent the result from being printed.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = show_warning
    try:
        app()
    except (ValueError, OSError, MemoryError) as error:
        print_error(error)
        sys.exit(1)
