"""Draw the figure at the top of the README."""

from pathlib import Path

from bokeh.layouts import row

import steadfact as sf
from steadfact.data.simulate import neural_recording

OUTPUT_PATH = Path(__file__).with_name("overview.png")

activity, stimulus, _ = neural_recording()
study = sf.select_rank(sf.FactorAnalysis(), activity.T, range(1, 8))

rank_figure = sf.plots.replicability(study)
rank_figure.update(frame_width=380, frame_height=340)
score_figure = sf.plots.scores(study, activity.T, (3, 4), covariates={"stimulus": stimulus})
score_figure.select_one({"name": "scores 1"}).update(frame_width=340, frame_height=340, min_border_right=80)
sf.plots.export(row(rank_figure, score_figure), OUTPUT_PATH, scale=1.5)
