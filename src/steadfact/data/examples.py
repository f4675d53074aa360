"""Real data sets that are distributed with TensorLy, in the layouts that the models take."""

from itertools import product

import numpy as np
import pandas as pd
from tensorly.datasets import load_covid19_serology, load_IL2data


# The demo command prints the first line of each docstring as the source of its data.
def serology() -> pd.DataFrame:
    """COVID-19 serology: 438 samples × 66 antibody measurements (Zohar et al. 2020; Tan et al. 2021).

    Returns
    -------
    DataFrame
        A row for each sample, and a column for each pair of antigen and receptor.

    Examples
    --------
    >>> serology().shape
    (438, 66)
    """
    source = load_covid19_serology()
    _, antigens, receptors = source.ticks
    columns = [f"{antigen} {receptor}" for antigen, receptor in product(antigens, receptors)]
    return pd.DataFrame(np.reshape(source.tensor, (-1, len(columns))), columns=columns)


def cytokine_responses() -> list[pd.DataFrame]:
    """IL-2 signalling: 44 ligand-and-time slices of 12 doses × 8 cell types (Orcutt-Jahns et al. 2021).

    The two ligands with missing measurements are excluded.

    Returns
    -------
    list of DataFrame
        A table of doses × cell types for each pair of ligand and time.

    Examples
    --------
    >>> slices = cytokine_responses()
    >>> len(slices), slices[0].shape
    (44, (12, 8))
    """
    source = load_IL2data()
    cell_types = source.ticks[-1]
    complete_ligands = [ligand for ligand in np.asarray(source.tensor) if not np.isnan(ligand).any()]
    return [pd.DataFrame(matrix, columns=cell_types) for matrix in np.concatenate(complete_ligands)]
