"""Resuming a study from a checkpoint: identity, versions and released formats."""

import json
import shutil
import subprocess
import sys
import time
from importlib.metadata import version

import jax.numpy as jnp
import numpy as np
import pytest

import steadfact as sf
from steadfact.replicability.checkpoint_header import FORMAT_VERSION
from tests.replicability import checkpoint_fixtures
from tests.replicability.checkpoint_fixtures import SAVED_DIRECTORY, STUDY_ARGUMENTS, run_fixture_study
from tests.replicability.helpers import (
    SMALL_ROWS,
    TENSOR_DESIGN,
    assert_studies_equal,
    ignore_highest_rank_warning,
)
from tests.third_model import PCA

pytestmark = ignore_highest_rank_warning


def read_header(path):
    return json.loads(path.read_bytes().partition(b"\n")[0])


def update_header(path, **changes):
    records = path.read_bytes().partition(b"\n")[2]
    path.write_bytes(json.dumps(read_header(path) | changes).encode() + b"\n" + records)


def copy_fixture(name, format_version, destination):
    shutil.copy(SAVED_DIRECTORY / f"{name}-{format_version}.checkpoint", destination)
    return destination.read_bytes()


@pytest.mark.slow
def test_killed_command_resumes_in_python(tmp_path, checkpoint_path, tensor, tensor_study):
    np.save(tmp_path / "x.npy", tensor)
    command = "-m steadfact select x.npy --non-negative --ranks 1-3 --folds 5 --repeats 2 --checkpoint"
    min_size = 20_000
    with subprocess.Popen([sys.executable, *command.split(), checkpoint_path], cwd=tmp_path) as process:
        while process.poll() is None:
            if checkpoint_path.exists() and checkpoint_path.stat().st_size > min_size:
                break
            time.sleep(0.002)
        process.kill()
    killed_size = checkpoint_path.stat().st_size

    resumed = sf.select_rank(
        sf.Parafac2(non_negative=True), tensor, **TENSOR_DESIGN, checkpoint=checkpoint_path
    )

    assert_studies_equal(resumed, tensor_study)
    assert min_size < killed_size < checkpoint_path.stat().st_size


def test_checkpoint_of_other_inputs_is_rejected_and_unchanged(tmp_path, checkpoint_path, table):
    shift = [0]
    arguments = {
        "model": sf.FactorAnalysis(),
        "data": table,
        "ranks": [1],
        "repeats": 1,
        "preprocess": lambda X: np.where(X.max() == X, X + shift[0], X),
        "checkpoint": checkpoint_path,
    }
    sf.select_rank(**arguments)
    original_bytes = checkpoint_path.read_bytes()
    perturbed_table = table.copy()
    perturbed_table.iloc[7, 2] += 1e-9
    text_path = tmp_path / "notes.txt"
    text_path.write_text("Not a checkpoint.\n")

    for changes, message in (
        ({"data": perturbed_table}, "other data"),
        ({"model": sf.FactorAnalysis(tol=1e-7)}, "model settings"),
        ({"ranks": [2]}, "ranks"),
        ({"seed": 1}, "seed"),
        ({"folds": 5}, "subsets"),
        ({"preprocess": "center"}, "preprocessed data"),
        ({"checkpoint": text_path}, "not a checkpoint"),
        ({"checkpoint": tmp_path}, "must name a file"),
    ):
        with pytest.raises(ValueError, match=message):
            sf.select_rank(**arguments | changes)
    shift[0] = 1
    with pytest.raises(ValueError, match="preprocessed data"):
        sf.select_rank(**arguments)

    assert checkpoint_path.read_bytes() == original_bytes
    assert text_path.read_text() == "Not a checkpoint.\n"


def test_preprocessing_of_custom_model_identifies_checkpoint(checkpoint_path):
    class PreprocessedPCA(PCA):
        def prepare(self, data, preprocess):
            return PCA(rows=preprocess(data))

    def run_study(step):
        return sf.select_rank(PreprocessedPCA(), SMALL_ROWS, [1], preprocess=step, checkpoint=checkpoint_path)

    assert_studies_equal(run_study(np.tanh), run_study(np.tanh))
    with pytest.raises(ValueError, match="preprocessed data"):
        run_study(np.sin)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": FORMAT_VERSION + 1}, "newer steadfact"),
        ({"version": "2"}, "first line .* is damaged"),
        ({"code": None}, "first line .* is damaged"),
    ],
)
def test_unreadable_header_is_rejected(checkpoint_path, changes, message):
    sf.select_rank(PCA(), SMALL_ROWS, [1], checkpoint=checkpoint_path)
    update_header(checkpoint_path, **changes)

    with pytest.raises(ValueError, match=message):
        sf.select_rank(PCA(), SMALL_ROWS, [1], checkpoint=checkpoint_path)


def test_checkpoint_of_other_release_resumes_with_warning(checkpoint_path, solved_jobs):
    expected = sf.select_rank(PCA(), SMALL_ROWS, [1], checkpoint=checkpoint_path)
    assert read_header(checkpoint_path)["steadfact_version"] == version("steadfact")
    update_header(checkpoint_path, steadfact_version="0.0.1")
    solved_jobs.clear()

    with pytest.warns(sf.FitWarning, match=r"started by steadfact 0\.0\.1") as caught:
        resumed = sf.select_rank(PCA(), SMALL_ROWS, [1], checkpoint=checkpoint_path)

    assert not solved_jobs
    assert resumed.to_dict() == expected.to_dict()
    assert caught[0].filename == __file__


def test_bytecode_of_other_python_is_verified_by_recomputation(checkpoint_path, solved_jobs, monkeypatch):
    expected = sf.select_rank(PCA(), SMALL_ROWS, [1, 2], checkpoint=checkpoint_path)
    other_digests = dict.fromkeys(read_header(checkpoint_path)["code"], "other bytecode")
    update_header(checkpoint_path, python_version="3.0", code=other_digests)
    solved_jobs.clear()

    assert_studies_equal(sf.select_rank(PCA(), SMALL_ROWS, [1, 2], checkpoint=checkpoint_path), expected)
    assert [job.rank for job in solved_jobs] == [1, 2]

    original_solve = PCA.solve
    monkeypatch.setattr(PCA, "solve", lambda self, jobs: original_solve(PCA(rows=self.rows**3), jobs))
    with pytest.raises(ValueError, match=r"differs when it is recomputed.*Python 3\.0"):
        sf.select_rank(PCA(), SMALL_ROWS, [1, 2], checkpoint=checkpoint_path)


def test_model_that_modifies_its_variables_resumes_in_same_process(checkpoint_path):
    batch_sizes = []
    cache = {}

    class CountingPCA(PCA):
        call_count = 0

        def solve(self, jobs):
            batch_sizes.append(len(jobs))
            cache[len(batch_sizes)] = True
            type(self).call_count += 1
            return super().solve(jobs)

    expected = sf.select_rank(CountingPCA(), SMALL_ROWS, [1], checkpoint=checkpoint_path)
    resumed = sf.select_rank(CountingPCA(), SMALL_ROWS, [1], checkpoint=checkpoint_path)

    assert_studies_equal(resumed, expected)
    assert batch_sizes == [9, 1]


@pytest.mark.filterwarnings("ignore:The checkpoint .* was started by steadfact")
@pytest.mark.parametrize("format_version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", STUDY_ARGUMENTS)
def test_released_checkpoint_resumes_without_new_fits(checkpoint_path, name, format_version):
    original_bytes = copy_fixture(name, format_version, checkpoint_path)

    study = run_fixture_study(name, checkpoint_path)

    assert checkpoint_path.read_bytes() == original_bytes
    assert study.fit.converged
    assert study.scores["fms"][0] > 0.99


@pytest.mark.parametrize("name", ["table", "slices", "prior", "pattern", "constraints", "function-prior"])
def test_format_1_recomputes_nothing_if_its_digest_covers_the_model(checkpoint_path, monkeypatch, name):
    copy_fixture(name, 1, checkpoint_path)
    arguments = STUDY_ARGUMENTS[name]
    monkeypatch.setattr(type(arguments["model"].prepare(arguments["data"])), "solve", None)

    assert run_fixture_study(name, checkpoint_path).rank == 1


def test_format_1_resumes_with_a_setting_that_was_then_the_default(checkpoint_path, monkeypatch):
    original_bytes = copy_fixture("slices", 1, checkpoint_path)
    monkeypatch.setitem(STUDY_ARGUMENTS["slices"], "model", sf.Parafac2(non_negative=True, starts=5))
    run_fixture_study("slices", checkpoint_path)
    assert checkpoint_path.read_bytes() == original_bytes


def test_incomplete_format_1_checkpoint_is_completed_in_format_1(checkpoint_path, solved_jobs):
    original_bytes = copy_fixture("custom-model", 1, checkpoint_path)
    checkpoint_path.write_bytes(original_bytes[:-50])

    run_fixture_study("custom-model", checkpoint_path)

    assert len(solved_jobs) == 2  # One verifies the code, and one replaces the torn record.
    assert checkpoint_path.read_bytes() == original_bytes


def test_format_1_rejects_changed_global_of_function_prior(checkpoint_path, monkeypatch):
    copy_fixture("function-prior", 1, checkpoint_path)
    monkeypatch.setattr(checkpoint_fixtures, "LOADING_SCALE", 2.5)

    with pytest.raises(ValueError, match=r"other model settings\."):
        run_fixture_study("function-prior", checkpoint_path)


def test_format_1_rejects_changed_setting_beside_library_function(checkpoint_path, monkeypatch):
    copy_fixture("block-prior", 1, checkpoint_path)
    model = sf.FactorAnalysis(prior=sf.Prior(W=sf.blocks.normal, noise_shape=2), starts=1)
    monkeypatch.setitem(STUDY_ARGUMENTS["block-prior"], "model", model)

    with pytest.raises(ValueError, match="differs when it is recomputed"):
        run_fixture_study("block-prior", checkpoint_path)


@pytest.mark.parametrize(
    ("format_version", "message"),
    [(1, "differs when it is recomputed"), (2, "UpperBound.prox|differs when it is recomputed.*bytecode")],
)
def test_edited_constraint_class_is_rejected(checkpoint_path, monkeypatch, format_version, message):
    class UpperBound(sf.constraints.Constraint):
        def __init__(self, bound):
            self.bound = bound

        def prox(self, values, weight):
            return jnp.minimum(values, self.bound).at[0].set(0.0)

    UpperBound.__qualname__ = "UpperBound"
    UpperBound.prox.__qualname__ = "UpperBound.prox"
    model = sf.Parafac2(non_negative="AB", constraints={"C": UpperBound(50.0)}, starts=2)
    monkeypatch.setitem(STUDY_ARGUMENTS["custom-constraint"], "model", model)
    # Even a torn tail must remain if the checkpoint is rejected.
    torn_bytes = copy_fixture("custom-constraint", format_version, checkpoint_path)[:-50]
    checkpoint_path.write_bytes(torn_bytes)

    with pytest.raises(ValueError, match=message):
        run_fixture_study("custom-constraint", checkpoint_path)
    assert checkpoint_path.read_bytes() == torn_bytes
