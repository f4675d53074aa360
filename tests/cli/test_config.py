"""A config file gives the same objects as the corresponding Python arguments."""

from annotationlib import Format
from inspect import signature
from pathlib import Path

import numpy as np
import pytest

import steadfact as sf
from steadfact import constraints
from steadfact.cli import options
from steadfact.cli.settings import Settings
from tests.fingerprints import compute_fingerprint

CONSTRAINT_BY_TOML = {
    '"NonNegative"': constraints.NonNegative(),
    '{kind = "box", upper = 2}': constraints.Box(upper=2),
    '{kind = "L1", strength = 1}': constraints.L1(1),
    '{kind = "ridge", strength = 1}': constraints.Ridge(1),
    '{kind = "l2_ball", radius = 3}': constraints.L2Ball(3),
    '"simplex"': constraints.Simplex(),
    '"unimodal"': constraints.Unimodal(),
    '{kind = "total_variation", strength = 1}': constraints.TotalVariation(1),
    '{kind = "smoothness", strength = 1, laplacian = {file = "eye.npy"}}': constraints.Smoothness(
        1, np.eye(3)
    ),
    '{kind = "slice_smoothness", strength = 1}': constraints.SliceSmoothness(1),
    '{kind = "linear_dynamics", strength = 1, transition = [[1, 0], [0, 1]]}': constraints.LinearDynamics(
        1, np.eye(2)
    ),
    '{kind = "fixed", values = [1, nan]}': constraints.Fixed([1, np.nan]),
}


@pytest.fixture
def load_settings(tmp_path, table, tensor):
    """Return a function that writes a config file and returns the settings for it and any flags."""
    table.to_csv(tmp_path / "table.csv", index=False)
    np.save(tmp_path / "slices.npy", tensor)
    np.save(tmp_path / "eye.npy", np.eye(3))

    def create_settings(text, data_name="table.csv", **flags):
        (tmp_path / "study.toml").write_text(text, encoding="utf-8-sig")
        return Settings({"data": tmp_path / data_name, "config": tmp_path / "study.toml", **flags})

    return create_settings


def test_study_section_has_every_argument_of_select_rank():
    parameters = signature(sf.select_rank, annotation_format=Format.FORWARDREF).parameters
    arguments = set(parameters) - {"model", "data", "progress", "executor"}
    assert set(options.STUDY_SECTION) == arguments | {"scheduler", "rows"}


def test_sampler_defaults_equal_those_of_sample():
    parameters = signature(sf.sample).parameters
    assert all(spec.default == parameters[name].default for name, spec in options.SAMPLER.items())


def test_prior_table_has_every_public_prior():
    classes = [getattr(sf, name) for name in sf.__all__ if name[0].isupper()]
    assert set(options.PRIOR_CLASSES) == {cls.__name__ for cls in classes if issubclass(cls, sf.Prior)}


def test_every_constraint_is_constructed(load_settings):
    class_names = {type(constraint).__name__ for constraint in CONSTRAINT_BY_TOML.values()}
    assert class_names == set(constraints.__all__) - {"Constraint"}
    for text, constraint in CONSTRAINT_BY_TOML.items():
        config = f'[model]\ntol = 1e-4\nconstraints = {{B = [{text}], AC = "L2Ball"}}'
        expected = sf.Parafac2(tol=1e-4, constraints={"B": constraint, "AC": constraints.L2Ball()})
        assert compute_fingerprint(load_settings(config, "slices.npy").build_model()) == compute_fingerprint(
            expected
        )


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("prior = true", {"prior": sf.Prior()}),
        ("prior = {loading_scale = {a = 5}}", {"prior": sf.Prior(loading_scale={"a": 5})}),
        ('prior = "ard"\nnoise = "isotropic"', {"prior": sf.ARD(), "noise": "isotropic"}),
        ('prior = {kind = "horseshoe", noise_shape = 2}', {"prior": sf.Horseshoe(noise_shape=2)}),
        ('prior = {kind = "triangular", anchors = ["a"]}', {"prior": sf.Triangular(anchors=["a"])}),
        ('prior = {kind = "pattern", factors = {f = ["a", "b"]}}', {"prior": sf.Pattern({"f": ["a", "b"]})}),
        ("rotation = {loadings = [[1], [0]], oblique = true}", {"rotation": sf.Target([[1], [0]], True)}),
    ],
)
def test_prior_or_rotation_is_constructed(load_settings, text, arguments):
    actual = load_settings(f"[model]\n{text}").build_model()
    assert compute_fingerprint(actual) == compute_fingerprint(sf.FactorAnalysis(**arguments))


@pytest.mark.parametrize(
    ("text", "flag", "expected"),
    [
        ("{noise_shape = 7, loading_scale = {a = 5}}", "ard", sf.ARD(noise_shape=7, loading_scale={"a": 5})),
        ('{kind = "ARD", mean_scale = 3}', "horseshoe", sf.Horseshoe(mean_scale=3)),
        ('{kind = "Triangular", anchors = ["a", "d"]}', "triangular", sf.Triangular(anchors=["a", "d"])),
        ("false", "orthogonal", sf.Orthogonal()),
    ],
)
def test_loading_prior_flag_keeps_settings_of_config_prior(load_settings, text, flag, expected):
    settings = load_settings(f"[model]\nprior = {text}", loading_prior=flag, prior=True)
    assert settings.build_model().prior == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{kind = "Triangular", anchors = ["a"]}', "--loading-prior ard.* no setting 'anchors'"),
        ('{kind = "Pattern", factors = {f = ["a", "b"]}}', "--loading-prior ard.* no setting 'factors'"),
        ('{W = "Laplace"}', "ARD is itself the prior on W"),
    ],
)
def test_loading_prior_flag_rejects_settings_that_it_cannot_apply(load_settings, text, message):
    with pytest.raises(ValueError, match=message):
        load_settings(f"[model]\nprior = {text}", loading_prior="ard").build_model()


def test_distribution_and_splitter_are_constructed(load_settings):
    settings = load_settings(
        '[model.prior]\nW = {kind = "Laplace", scale = 2}\n[study]\nsplitter = {kind = "KFold", n_splits = 3}'
    )

    assert float(settings.build_model().prior.W.variance) == 8
    assert settings.get_study_arguments()["splitter"].get_n_splits() == 3


def test_flags_extend_drop_and_replace_other_settings(load_settings):
    config = '[data]\ndrop = ["a"]\ncolumns = ["a", "i"]\ntranspose = true\n[study]\nseed = 3'

    settings = load_settings(config, drop=["b"], columns=["a:d"], transpose=False, seed=0)

    assert settings.dataset.data.columns.tolist() == ["c", "d"]
    assert settings.seed == 0


def test_paths_are_relative_to_config_file(load_settings, tmp_path):
    assert (
        load_settings('[study]\ncheckpoint = "runs"').get_study_arguments()["checkpoint"] == tmp_path / "runs"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[study]\nfold = 3", "Did you mean 'folds'"),
        ("[model]\nstart = 3", "Did you mean 'starts'"),
        ("folds = 3", r"must be in the section.*\['folds'\]"),
        ("[study]\nranks = 1-8", "not TOML"),
        ("[study]\nranks = 8", "or a .list"),
        ("[data]\ndrop_rows = [400]", "counted from 0"),
        ('[data]\ndecimal = ";"', "decimal must be one of"),
        ('[model]\nkind = "pca"', "fa or parafac2"),
        ('[model]\nprior = "flat"', "Horseshoe"),
        ('[model]\nprior = "pattern"', "needs the setting 'factors'"),
        ('[model.constraints]\nA = "NonNegative"', "no setting 'constraints'"),
        ('[model.constraints]\nA = {kind = "L1", strength = "1"}', "finite number"),
    ],
)
def test_invalid_config_raises(load_settings, text, message):
    with pytest.raises(ValueError, match=message):
        load_settings(text).build_model()


@pytest.mark.parametrize("depth", [40, 400, 100_000])
@pytest.mark.parametrize(
    ("prefix", "opening", "value", "closing"),
    [
        pytest.param("[model]\nprior = ", "[", "1", "]", id="lists"),
        pytest.param("[model]\nprior = ", "{a = ", "1", "}", id="inline tables"),
        pytest.param("[study]\nseed", ".a", " = 1", "", id="dotted key"),
        pytest.param("[model", ".a", "]", "", id="table header"),
    ],
)
def test_deeply_nested_config_raises(load_settings, prefix, opening, value, closing, depth):
    with pytest.raises(ValueError, match=r"study\.toml nests tables or lists more than 32 levels"):
        load_settings(prefix + opening * depth + value + closing * depth)


def test_farmm_config_gives_published_protocol(shared):
    path = shared / "parafac2/farmm_microbiome.npz"
    archive = np.load(path)
    expected_model = sf.Parafac2(
        non_negative="A",
        starts=40,
        constraints={"AC": constraints.Ridge(1e-3), "B": constraints.Smoothness(1e-3)},
    )

    settings = Settings({"data": path, "config": Path(__file__).parents[2] / "benchmarks/farmm.toml"})
    study_arguments = settings.get_study_arguments()

    assert np.array_equal(np.stack(settings.dataset.matrices), archive["X"][:, 1:], equal_nan=True)
    assert np.array_equal(settings.dataset.get_labels(study_arguments["stratify"]), archive["diet"])
    assert study_arguments["preprocess"] == [sf.preprocess.CLR(0.5), "unit_norm"]
    assert compute_fingerprint(settings.build_model()) == compute_fingerprint(expected_model)
