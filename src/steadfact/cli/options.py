"""The table of options, in the groups from which the commands and the config sections are composed.

The reading options are declared in `steadfact.data.read_options`.
"""

from pathlib import Path

from steadfact.data.option_spec import OptionSpec, PathKind
from steadfact.data.read_options import READ_OPTIONS

type OptionGroup = dict[str, OptionSpec]

#: The class name of each prior that `--loading-prior` selects. These priors need no arguments.
LOADING_PRIOR_CLASSES = {name.lower(): name for name in ("ARD", "Horseshoe", "Orthogonal", "Triangular")}
#: The class names of all priors that a config file can select.
PRIOR_CLASSES = ("Prior", *LOADING_PRIOR_CLASSES.values(), "Pattern")
MODEL_KINDS = ("fa", "parafac2")


def _declare_switch(help_text: str, flag: str | None = None) -> OptionSpec:
    return OptionSpec(help_text, bool, flag=flag, default=False, is_switch=True)


def _declare_input(help_text: str, *, allow_directory: bool) -> OptionSpec:
    path_kind: PathKind = "input" if allow_directory else "input_file"
    return OptionSpec(help_text, Path, path_kind=path_kind, is_required=True, is_positional=True)


DATA = {"data": _declare_input("A table, an array file, or a directory of slices.", allow_directory=True)}
SAVED_RESULT = {"saved": _declare_input("A result that --out saved.", allow_directory=False)}
CONFIG = {"config": OptionSpec("A TOML file of settings.", Path, path_kind="input_file")}
READING = CONFIG | READ_OPTIONS
SEED = {"seed": OptionSpec("The same seed gives the same result. Default: 0.", int)}
RANK = {"rank": OptionSpec("The number of components.", int, is_required=True)}
COVARIANCE = {"n": OptionSpec("DATA is the covariance or correlation matrix of n rows.", int)}

MODEL_KIND = {
    "kind": OptionSpec(
        "Default: fa for a table, parafac2 for slices.", str, flag="--model", choices=MODEL_KINDS
    )
}
PARAFAC2 = {"non_negative": _declare_switch("PARAFAC2: constrain all three modes to be non-negative.")}
PREPROCESSING = {
    "preprocess": OptionSpec(
        "center, scale, standardize, unit_norm, clr or clr:PSEUDOCOUNT. May be repeated.", list[str]
    )
}
OPTIMIZER = {
    "starts": OptionSpec("Starts for each fit.", int),
    "max_iter": OptionSpec("The maximum number of iterations for each start.", int),
    "tol": OptionSpec("Convergence tolerance.", float),
}
FACTOR_ESTIMATOR = {
    "min_uniqueness": OptionSpec("Factor analysis: the lower bound on uniquenesses (R's is 0.005).", float),
    "prior": _declare_switch("Factor analysis: the MAP under the default weak prior."),
}
FACTOR_MODEL = {
    "rotation": OptionSpec(
        "Factor analysis: varimax (default), quartimax, promax, oblimin, geomin, triangular, none.", str
    ),
    "noise": OptionSpec("Factor analysis: diagonal (default), or isotropic for PPCA.", str),
    "loading_prior": OptionSpec(
        "Factor analysis: another prior on the loadings.", str, choices=tuple(LOADING_PRIOR_CLASSES)
    ),
}
FACTOR_ANALYSIS = FACTOR_ESTIMATOR | FACTOR_MODEL
FITTING = MODEL_KIND | PARAFAC2 | PREPROCESSING | OPTIMIZER | FACTOR_ANALYSIS

DEPENDENCE = {
    "groups": OptionSpec(
        "A column or array that groups dependent rows or slices. Default: a repeating subject identifier.",
        str,
        toml_type=str | list,
    ),
    "rows": OptionSpec(
        "auto (default) allows for repeated subjects and for rows in time; independent does not.",
        str,
        toml_type=str,
        choices=("auto", "independent"),
    ),
}
STUDY = {
    "ranks": OptionSpec(
        "The ranks to fit, such as 2,4-6. Default: from 1 until the evidence stops.",
        str,
        toml_type=str | list,
    ),
    "folds": OptionSpec("The number of folds. Each subset excludes one.", int),
    "repeats": OptionSpec("The number of independent splits into folds.", int),
    "stratify": OptionSpec("A column or array of classes to balance over folds.", str, toml_type=str | list),
    "blocks": OptionSpec("The number of consecutive units assigned to one fold; 1 for no blocks.", int),
    "splitter": OptionSpec("A scikit-learn splitter.", None),
    "mode": OptionSpec("The mode to split: rows or columns; for PARAFAC2, A, B or C.", str),
    "screen": OptionSpec("Exclude outlying rows, duplicated rows and computed columns. Default: on.", bool),
    "rule": OptionSpec("The selection rule: default or published.", str),
    "memory": OptionSpec("The memory budget for fits and their results, such as 2GB.", str),
    "checkpoint": OptionSpec(
        "A file in which fits are saved, and from which a study resumes.",
        Path,
        toml_type=str,
        path_kind="output_file",
    ),
    "scheduler": OptionSpec("The address of a Dask scheduler to run on.", str, toml_type=str),
}
SAMPLER = {
    "chains": OptionSpec("The number of chains.", int, default=4),
    "draws": OptionSpec("The number of draws retained from each chain.", int, default=1000),
    "sampler": OptionSpec("auto, gibbs, nuts, or svi for an approximation.", str, default="auto"),
}

JSON = {"as_json": _declare_switch("Print one JSON object instead of tables.", flag="--json")}
EXPORT = JSON | {
    "report": OptionSpec("Also write this HTML page.", Path, path_kind="output_file"),
    "tables": OptionSpec("Also write CSV tables into this directory.", Path, path_kind="output_directory"),
    "figures": OptionSpec(
        "Also write SVG and PNG figures into this directory.", Path, path_kind="output_directory"
    ),
    "overwrite": _declare_switch("Replace files that steadfact did not write. Inputs are never replaced."),
}
OUTPUT = EXPORT | {
    "include_data": _declare_switch(
        "Put the rows, their labels and their covariates in the report, the tables and the figures."
    ),
    "out": OptionSpec("Also save the complete result, as .nc.", Path, path_kind="output_file"),
}
ARVIZ = {"arviz": OptionSpec("Also write the draws for ArviZ, as .nc.", Path, path_kind="output_file")}

#: The keys of a config file's [data] and [study] sections.
DATA_SECTION = READ_OPTIONS
STUDY_SECTION = STUDY | DEPENDENCE | PREPROCESSING | SEED
#: The flags that override its [model] section, whose keys are the arguments of the model's class.
MODEL_FLAGS = MODEL_KIND | PARAFAC2 | OPTIMIZER | FACTOR_ANALYSIS
#: The options that the library's messages can name. `rank` is excluded, because messages also use it to
#: identify one of a study's ranks.
LIBRARY_ARGUMENTS = DATA_SECTION | STUDY_SECTION | MODEL_FLAGS | SAMPLER | COVARIANCE
