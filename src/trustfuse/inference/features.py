"""Reading the `X` of a `Classifier`: one table whose columns form modalities, or a dict of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field
from scipy import sparse

from trustfuse.core.errors import UserError, suggestion
from trustfuse.core.latents import Latents
from trustfuse.core.options import Options

Features = Any
"""A DataFrame, array or sparse matrix of (rows, columns), or a dict with one for each modality."""
Columns: TypeAlias = str | int | slice | Sequence[str | int | slice] | np.ndarray | pd.Index
"""Names, positions, slices of either, or a boolean mask."""

DEFAULT_MODALITY = "features"


class EstimatorInputError(UserError, ValueError, TypeError):
    """It is also each of the types that scikit-learn's users catch for bad input."""


class ColumnLayout(Options):
    """The columns that `fit` saw. Later input is checked against them."""

    count: int | None = None
    """How many the one table had. None after a dict."""
    names: list[str] | None = None
    """The one table's, if it was a frame."""
    has_string_names: bool = False
    """Whether `names` were strings to begin with."""
    positions: dict[str, list[int]] = Field(default_factory=dict)
    """Each modality's, in the one table."""
    modality_names: dict[str, list[str]] = Field(default_factory=dict)
    """For each modality that came from a frame."""

    @classmethod
    def of(cls, X: Features, modalities: Mapping[str, Columns] | None) -> Self:
        if isinstance(X, Mapping):
            if modalities is not None:
                raise EstimatorInputError(
                    "`modalities` chooses columns of one table, but X is a dict, whose keys name "
                    "the modalities already. Leave `modalities` out, or give one table."
                )
            _require_named(X, "X")
            return cls(modality_names={m: n for m in X if (n := column_names(X[m]))})
        if modalities is None:
            modalities = {DEFAULT_MODALITY: slice(None)}
        _require_named(modalities, "`modalities`")
        names, count = column_names(X), X.shape[1]
        positions = {m: _positions(m, chosen, names, count) for m, chosen in modalities.items()}
        uses = np.bincount(np.concatenate(list(positions.values())))
        if uses[column := int(uses.argmax())] > 1:
            owners = " and ".join(f"'{m}'" for m in positions if column in positions[m])
            raise EstimatorInputError(
                f"`modalities` lists the column {_label(names, column)} more than once, in "
                f"{owners}. List it once."
            )
        by_modality = {m: [names[n] for n in positions[m]] for m in positions} if names else {}
        return cls(
            count=count,
            names=names,
            has_string_names=bool(names) and all(isinstance(name, str) for name in X.columns),
            positions=positions,
            modality_names=by_modality,
        )

    def read(self, X: Features, widths: Mapping[str, int] | None = None) -> Latents:
        """With a trained head's `widths`, a modality that is left out is absent from every row."""
        values = self._read_dict(X, widths) if isinstance(X, Mapping) else self._read_table(X)
        lengths = {name: len(array) for name, array in values.items()}
        if len(set(lengths.values())) > 1:
            raise EstimatorInputError(f"The modalities differ in their numbers of rows: {lengths}.")
        rows = max(lengths.values())
        for name, width in (widths or {}).items():
            values.setdefault(name, np.broadcast_to(np.float32("nan"), (rows, width)))
        present = {name: ~np.all(np.isnan(array), axis=1) for name, array in values.items()}
        return Latents(values, present)

    def _read_table(self, table: Any) -> dict[str, np.ndarray]:
        if self.count is None:
            raise EstimatorInputError(
                "This classifier was fitted on a dict, so give it a dict with the same keys."
            )
        _require_same_columns("X", self.names, column_names(table))
        return {name: _numbers(table, at, "X") for name, at in self.positions.items()}

    def _read_dict(
        self, X: Mapping[str, Any], widths: Mapping[str, int] | None
    ) -> dict[str, np.ndarray]:
        _require_named(X, "X")
        values = {}
        for name, given in X.items():
            if widths is not None and name not in widths:
                raise EstimatorInputError(
                    f"There is no modality '{name}'. {suggestion(name, widths)}"
                )
            where = f"X['{name}']"
            table = _as_table(given, where, allow_1d=True)
            _require_same_columns(where, self.modality_names.get(name), column_names(given))
            values[name] = _numbers(table, list(range(table.shape[1])), where)
        return values


def table_or_dict(X: Features) -> Features:
    """What `ColumnLayout` reads. A sparse matrix in the DOK format is a dict too, but a table."""
    return X if isinstance(X, Mapping) and not sparse.issparse(X) else _as_table(X, "X")


def _as_table(given: Any, where: str, *, allow_1d: bool = False) -> Any:
    """A pandas frame, a CSR matrix or an array, with at least one row and one column."""
    if hasattr(given, "columns") and hasattr(given, "to_pandas"):
        given = given.to_pandas()
    if sparse.issparse(given):
        given = given.tocsr()
    elif not isinstance(given, pd.DataFrame):
        try:
            given = np.asarray(given)
        except ValueError:
            raise EstimatorInputError(
                f"The rows of {where} differ in length. Fill the short ones with NaN."
            ) from None
    if allow_1d and given.ndim == 1:
        given = given.reshape(-1, 1)
    if given.ndim != 2:
        raise EstimatorInputError(
            f"{where} has the shape {given.shape}. Reshape your data to (rows, columns)."
        )
    if 0 in given.shape:
        # scikit-learn's estimator checks look for this form of words.
        raise EstimatorInputError(
            f"{where} has 0 {'feature' if given.shape[0] else 'sample'}(s) (shape={given.shape}) "
            "while a minimum of 1 is required."
        )
    return given


def column_names(table: Any) -> list[str] | None:
    """Integer labels count too, which scikit-learn would read by position in any order."""
    names = table.column_names if isinstance(table, pa.Table) else getattr(table, "columns", None)
    return None if names is None else [str(name) for name in names]


def _require_named(modalities: Any, where: str) -> None:
    if not isinstance(modalities, Mapping) or {isinstance(m, str) for m in modalities} != {True}:
        raise EstimatorInputError(
            f"{where} must be a dict that names each modality by a string, such as "
            "{'image': ..., 'text': ...}."
        )


def _require_same_columns(where: str, fitted: list[str] | None, given: list[str] | None) -> None:
    if fitted is None or given is None or given == fitted:
        return
    differences = {"lacks": set(fitted) - set(given), "also has": set(given) - set(fitted)}
    found = [f"{verb} {sorted(names)[:5]}" for verb, names in differences.items() if names]
    raise EstimatorInputError(
        f"The columns of {where} are not those seen by `fit`: it "
        f"{' and '.join(found) or 'has them in another order, or repeats one'}. Give the same "
        f"columns in the same order, which starts {fitted[:5]}."
    )


def _positions(modality: str, chosen: Any, names: list[str] | None, count: int) -> list[int]:
    where = f"modalities['{modality}']"
    by_name: dict[str, list[int]] = {}
    for number, name in enumerate(names or ()):
        by_name.setdefault(name, []).append(number)

    def position(column: Any) -> int:
        if isinstance(column, int | np.integer) and -count <= column < count:
            return int(column) % count
        if not isinstance(column, str):
            problem = f"is not a name, or a position from 0 to {count - 1}."
        elif names is None:
            problem = "is a name, but X has no column names. Give positions, or a DataFrame."
        elif column not in by_name:
            problem = f"is not a column of X. {suggestion(column, names)}"
        elif len(by_name[column]) > 1:
            problem = "names several columns of X. Rename them, or give positions."
        else:
            return by_name[column][0]
        raise EstimatorInputError(f"{where}: {column!r} {problem}")

    def expand(item: Any) -> Iterator[int]:
        if isinstance(item, slice):
            start = position(item.start) if isinstance(item.start, str) else item.start
            # As in pandas, a slice of names includes its last one.
            stop = position(item.stop) + 1 if isinstance(item.stop, str) else item.stop
            yield from range(count)[start : stop : item.step]
        else:
            yield position(item)

    if isinstance(chosen, set | frozenset):
        raise EstimatorInputError(f"{where} is a set, which has no order. Give a list.")
    items = (
        list(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]
    )
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != count:
            raise EstimatorInputError(f"{where} is a mask, so it needs {count} values.")
        items = np.flatnonzero(items).tolist()
    if not (positions := [number for item in items for number in expand(item)]):
        raise EstimatorInputError(f"{where} selects none of the {count} columns of X.")
    return positions


def _numbers(table: Any, positions: list[int], where: str) -> np.ndarray:
    """Those columns as float32, with NaN for every kind of missing value."""
    names = column_names(table)
    try:
        values = _float32(table, positions)
    except (ValueError, TypeError):
        for position in positions:
            try:
                _float32(table, [position])
            except (ValueError, TypeError) as error:
                raise EstimatorInputError(
                    f"The column {_label(names, position)} of {where} does not hold numbers "
                    f"({error}). Encode it first, as with OneHotEncoder in a ColumnTransformer, "
                    "or leave it out."
                ) from None
        raise
    if (infinite := np.isinf(values).any(axis=0)).any():
        raise EstimatorInputError(
            f"The column {_label(names, positions[infinite.argmax()])} of {where} holds values "
            "that are infinite or too large for float32. Rescale it, and use NaN for what is "
            "missing."
        )
    return values


def _float32(table: Any, positions: list[int]) -> np.ndarray:
    is_frame = isinstance(table, pd.DataFrame)
    if positions != list(range(table.shape[1])):
        table = table.iloc[:, positions] if is_frame else table[:, positions]
    for dtype in set(table.dtypes) if is_frame else [table.dtype]:
        # numpy would cast these without an error.
        if dtype.kind == "c":
            raise TypeError("Complex data not supported")
        if dtype.kind in "mM":
            raise TypeError(f"its type is {dtype}")
    with np.errstate(over="ignore"):
        if sparse.issparse(table):
            return table.astype(np.float32).toarray()
        try:
            if is_frame:
                return table.to_numpy(np.float32, na_value=np.nan)
            return np.asarray(table, np.float32)
        except (ValueError, TypeError):
            # pandas' NA among objects does not cast to NaN.
            cells = np.asarray(table, object)
            return np.where(pd.isna(cells), np.nan, cells).astype(np.float32)


def _label(names: list[str] | None, position: int) -> str:
    return f"'{names[position]}'" if names else str(position)
