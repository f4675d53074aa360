"""Which modules a fresh process imports."""

import subprocess
import sys

import steadfact as sf


def list_imported_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(process.stdout.splitlines()[-1].split())


def test_fits_and_studies_import_no_optional_library_and_preserve_jaxs_precision():
    loaded = list_imported_modules(
        "import jax, numpy as np, steadfact as sf\n"
        "X = np.random.default_rng(0).uniform(size=(4, 30, 5))\n"
        "sf.select_rank(sf.FactorAnalysis(), X[0], [1], repeats=1).refit(1).transform(X[0])\n"
        "sf.Parafac2().fit(X, 1)\n"
        "sf.sample(sf.FactorAnalysis(), X[0] + X[1, :, :1], 1).compare_map()\n"
        "assert jax.numpy.ones(1).dtype == 'float32'"
    )
    assert not loaded & {"sklearn", "numpyro", "xarray", "bokeh", "tensorly"}


def test_help_imports_no_numerics():
    loaded = list_imported_modules(
        "from steadfact.cli.app import app\napp(['fit', '--help'], standalone_mode=False)"
    )
    assert not loaded & {"jax", "numpy", "pandas"}


def test_every_public_name_exists():
    assert all(getattr(sf, name) for name in sf.__all__)
