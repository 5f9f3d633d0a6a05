"""A head's verdicts as the table that users read."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trustfuse.core import predictions
from trustfuse.core.files import write_csv
from trustfuse.core.predictions import RowDecisions
from trustfuse.fuse.decisions import wording
from trustfuse.fuse.model import Model

ACCEPT, REVIEW = "accept", "review"
_DECIMALS = 6
_BLOCK_ROWS = 4096

Unreadable = Mapping[int, Mapping[str, str]]
"""Why, by row and modality."""


def prediction_table(
    model: Model, verdicts: RowDecisions, ids: Sequence[Any], unreadable: Unreadable
) -> pd.DataFrame:
    """A row with an unreadable input goes to review; one with no input has no prediction."""
    classes, prediction = model.task.classes, verdicts.prediction
    accepted, reasons = verdicts.accepted.copy(), [""] * len(ids)
    accepted[list(unreadable)] = False
    for row in np.flatnonzero(~accepted | ~verdicts.present.all(axis=1)).tolist():
        failures = unreadable.get(row, {})
        said = [f"{name} cannot be read ({why})" for name, why in failures.items()]
        others = wording.reasons(model.decisions, verdicts, row)
        said += [reason for reason in others if reason not in map(wording.missing, failures)]
        reasons[row] = "; ".join(said)
    usable = verdicts.present.any(axis=1, keepdims=True)

    def joined(sets: np.ndarray) -> list[str]:
        return ["|".join(compress(classes, row)) for row in sets.tolist()]

    def shown(values: np.ndarray) -> np.ndarray:
        return np.where(usable, values.reshape(len(ids), -1), np.nan).T

    columns = {
        "id": ids,
        "prediction": joined(
            predictions.predicted_mask(prediction.probs, model.task.multilabel) & usable
        ),
        "confidence": shown(verdicts.confidence.astype(np.float32))[0],
        "decision": np.where(accepted, ACCEPT, REVIEW),
        "reason": reasons,
        "label_set": joined(verdicts.label_sets),
        "mismatch": shown(prediction.mismatch)[0],
        **{f"trust_{name}": prediction.trust[name] for name in model.widths},
        **{f"p_{name}": p for name, p in zip(classes, shown(prediction.probs), strict=True)},
    }
    return pd.DataFrame(columns)


def write_predictions(path: Path, table: pd.DataFrame) -> None:
    floats = dict.fromkeys(table.select_dtypes("floating"), float)

    def rows() -> Iterator[list[Any]]:
        for start in range(0, len(table), _BLOCK_ROWS):
            block = table.iloc[start : start + _BLOCK_ROWS].astype(floats).round(_DECIMALS)
            yield from block.to_numpy(object).tolist()

    write_csv(path, table.columns, rows())
