"""The command `demo`: a study of each model on real data."""

from collections.abc import Callable
from typing import NamedTuple

import steadfact as sf
from steadfact.cli.output import print_json
from steadfact.data.examples import cytokine_responses, serology
from steadfact.data.typing import DataLike
from steadfact.protocol import Model

_MAX_PRINTED_ROWS = 12


class _DemoStudy(NamedTuple):
    json_key: str
    title: str
    model: Model
    # The first line of its docstring describes the data.
    load_data: Callable[[], DataLike]
    ranks: range


_DEMO_STUDIES = (
    _DemoStudy(
        json_key="fa",
        title="Factor analysis",
        model=sf.FactorAnalysis(),
        load_data=serology,
        ranks=range(1, 7),
    ),
    _DemoStudy(
        json_key="parafac2",
        title="Non-negative PARAFAC2",
        model=sf.Parafac2(non_negative=True),
        load_data=cytokine_responses,
        ranks=range(1, 4),
    ),
)


def run_demo(seed: int, as_json: bool) -> None:
    """Run the studies. Print each when it finishes, or all of them as one JSON object."""
    json_output = {}
    for demo in _DEMO_STUDIES:
        data_description = str(demo.load_data.__doc__).splitlines()[0]
        if not as_json:
            print(f"== {demo.title} ==\n{data_description}\n", flush=True)
        study = sf.select_rank(demo.model, demo.load_data(), demo.ranks, seed=seed)
        if as_json:
            json_output[demo.json_key] = {"data": data_description, **study.to_dict()}
            continue
        print(study, end="\n\n")
        if study.fit is not None:
            print(study.fit.to_text(_MAX_PRINTED_ROWS), end="\n\n")
    if as_json:
        print_json(json_output)
