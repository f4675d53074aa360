"""A minimal result, for tests that save arbitrary values."""

from dataclasses import dataclass, field

from steadfact.results import Result, Variable, register_saved_type


@register_saved_type("test_value_result", fields=("value",))
@dataclass(frozen=True, repr=False)
class ValueResult(Result):
    value: object
    main_arrays: dict[str, Variable] = field(default_factory=dict)

    def get_main_arrays(self):
        return self.main_arrays
