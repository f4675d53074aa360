"""The base class of fits, studies and posteriors."""

from functools import cached_property
from html import escape
from importlib.metadata import version
from platform import python_version

import pandas as pd

from steadfact.data.labels import escape_control_characters
from steadfact.data.typing import DataLike
from steadfact.results.formatting import JsonObject, escape_table_labels, format_model_settings, to_records
from steadfact.results.state import Variable

_MAX_PRINTED_ROWS = 40
_REPORTED_LIBRARIES = ("steadfact", "jax", "numpy", "scipy", "pandas", "numpyro")
_format_float = "{:z.3f}".format


class Result:
    """The base class of results. Printing, reports, CSV export and `save` use only these methods.

    A subclass must define `summary`; every other method has a default. To be saved, it also needs
    `register_saved_type`. The attributes `model`, `rank` and `seed` are reported if it has them.
    """

    @cached_property
    def _versions(self) -> dict[str, str]:
        return {name: version(name) for name in _REPORTED_LIBRARIES} | {"Python": python_version()}

    @property
    def versions(self) -> dict[str, str]:
        """The versions of the software that computed the result. A loaded result keeps the saved ones."""
        return dict(self._versions)

    @property
    def point_estimate(self) -> object:
        """The fit itself, a posterior's MAP, or a study's fit, which is None if no rank replicates."""
        return self

    def summary(self) -> pd.DataFrame:
        """Return the main table.

        Returns
        -------
        DataFrame
            The table that is printed and exported by default.
        """
        raise NotImplementedError(f"{type(self).__name__} must define summary().")

    def to_dict(self) -> JsonObject:
        """Convert the result to values that `json.dumps` accepts.

        Returns
        -------
        dict
            By default, the rows of `summary()` under the key "summary".
        """
        return {"summary": to_records(self.summary().reset_index())}

    def format_headline(self) -> list[str]:
        """Format the lines that are printed above the tables.

        Returns
        -------
        list of str
            The first line is the title of a report.
        """
        return [type(self).__name__]

    def format_anonymous_headline(self) -> list[str]:
        """Format the headline without row labels, for a report that does not include the data.

        Returns
        -------
        list of str
            By default, `format_headline()`.
        """
        return self.format_headline()

    def get_display_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are printed and shown in a report.

        Returns
        -------
        dict of str to DataFrame
            By caption, which may be empty.
        """
        return {"": self.summary()}

    def get_export_tables(self, data: DataLike | None = None) -> dict[str, pd.DataFrame]:
        """Return the tables that `write_tables` writes.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset, optional
            Data to compute further tables from, such as factor scores.

        Returns
        -------
        dict of str to DataFrame
            By file name, without the extension. Each table's index is written too.
        """
        return {"summary": self.summary()}

    def get_main_arrays(self) -> dict[str, Variable]:
        """Return the arrays that `save` writes to the root of the file for other programs.

        Returns
        -------
        dict of str to Variable
            By variable name. A variable with the name of its only dimension holds that dimension's labels.
        """
        return {}

    def describe_preprocessing(self) -> str:
        """Describe the preprocessing for the methods paragraph.

        Returns
        -------
        str
            A sentence, or an empty string if the data were not preprocessed.
        """
        return ""

    def describe_estimation(self) -> str:
        """Describe the model and its estimation for the methods paragraph.

        Returns
        -------
        str
            Sentences, or an empty string.
        """
        return ""

    def describe_methods(self) -> str:
        """Describe how the result was obtained.

        Returns
        -------
        str
            A paragraph on the preprocessing, the estimation and the software.
        """
        software = f"All computations used steadfact {self.versions['steadfact']}"
        seed = getattr(self, "seed", None)
        if seed is not None:
            software += f", with seed {seed}"
        sentences = [self.describe_preprocessing(), self.describe_estimation(), f"{software}."]
        return " ".join(filter(None, sentences))

    def describe_settings(self) -> dict[str, str]:
        """List the settings that reproduce the result.

        Returns
        -------
        dict of str to str
            By default, the fields of `model`, then `rank` and `seed`.
        """
        settings = format_model_settings(getattr(self, "model", None))
        return settings | {name: str(getattr(self, name)) for name in ("rank", "seed") if hasattr(self, name)}

    def to_text(self, max_rows: int | None = None) -> str:
        """Format the headline and the display tables as plain text.

        Parameters
        ----------
        max_rows : int, optional
            Longer tables are abbreviated. By default, every row is included.

        Returns
        -------
        str
            The text that `print` shows, with `max_rows` in place of its limit.
            Control characters are escaped.
        """
        sections = ["\n".join(self.format_headline())]
        for caption, table in self.get_display_tables().items():
            text = escape_table_labels(table).to_string(float_format=_format_float, max_rows=max_rows)
            sections.append(f"{caption}\n{text}".lstrip("\n"))
        return escape_control_characters("\n\n".join(sections))

    def __repr__(self) -> str:
        return self.to_text(_MAX_PRINTED_ROWS)

    def _repr_html_(self) -> str:
        headline = "<br>".join(map(escape, self.format_headline()))
        tables = format_tables_html(self, _MAX_PRINTED_ROWS)
        # Without these classes, a notebook would typeset a label such as $$x$$.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{headline}</p>{tables}</div>'


def format_tables_html(result: Result, max_rows: int | None = None) -> str:
    """Format the display tables as HTML, with all text escaped."""
    parts = []
    for caption, table in result.get_display_tables().items():
        if caption:
            parts.append(f"<h4>{escape(caption)}</h4>")
        parts.append(table.to_html(float_format=_format_float, max_rows=max_rows, border=0))
    return "".join(parts)


def restore_versions(result: Result, versions: dict[str, str]) -> None:
    """Give a loaded result the versions that were saved with it."""
    vars(result)["_versions"] = dict(versions)


def validate_result(function_name: str, result: object) -> Result:
    if not isinstance(result, Result):
        raise ValueError(
            f"{function_name} takes a study, a fit or a posterior first; got a {type(result).__name__}."
        )
    return result
