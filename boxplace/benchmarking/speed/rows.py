"""A measured figure beside its target."""

from collections.abc import Sequence
from dataclasses import dataclass

from boxplace.benchmarking.figures import markdown


@dataclass(frozen=True)
class Row:
    key: str  # For MLflow.
    what: str
    value: float
    form: str  # Formats the value and the target, such as "{:.1f}x".
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""  # The raw figures behind it.

    @property
    def is_met(self) -> bool | None:
        """None for a figure that has no target."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most


def table(rows: Sequence[Row]) -> str:
    def cells(row: Row) -> list[str]:
        bounds = {"at least": row.at_least, "at most": row.at_most}
        target = "".join(f"{name} {row.form.format(bound)}" for name, bound in bounds.items() if bound is not None)
        verdict = {True: "yes", False: "**no**", None: ""}[row.is_met]
        return [row.what, row.form.format(row.value), target, verdict, row.detail]

    return markdown(["What", "Measured", "Target", "Met", "From"], list(map(cells, rows)))
