"""The functions of `steadfact.protocol`."""

from steadfact.protocol import Run, Status, select_best_run


def test_best_run_is_usable_and_prefers_convergence_within_tolerance():
    infeasible = Run(params={}, loss=0.1, status=Status.INFEASIBLE)
    converged = Run(params={}, loss=0.3, status=Status.CONVERGED)
    unconverged = Run(params={}, loss=0.2, status=Status.OUT_OF_ITERATIONS)
    runs = [infeasible, converged, unconverged]

    assert select_best_run(runs) is unconverged
    assert select_best_run(runs, tie=0.15) is converged
