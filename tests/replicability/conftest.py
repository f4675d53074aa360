import pytest

from steadfact.replicability.problem_adapter import ProblemAdapter


@pytest.fixture
def solved_jobs(monkeypatch):
    """A list of the jobs that duck-typed problems solve. The problems' own code is not patched."""
    jobs = []
    original_solve = ProblemAdapter.solve

    def record_and_solve(self, batch):
        jobs.extend(batch)
        return original_solve(self, batch)

    monkeypatch.setattr(ProblemAdapter, "solve", record_and_solve)
    return jobs


@pytest.fixture
def checkpoint_path(tmp_path):
    return tmp_path / "study.checkpoint"
