"""Which column makes a flagged numeric input stand out."""

from collections.abc import Sequence

import numpy as np
import torch

from trustfuse.core.predictions import RowDecisions
from trustfuse.core.samples import Sample
from trustfuse.extract.encoders.numeric import NumericNetwork
from trustfuse.fuse.decisions import wording
from trustfuse.inference.loading import LoadedModel


def unusual_columns(
    loaded: LoadedModel, rows: Sequence[Sample], decisions: RowDecisions
) -> dict[int, dict[str, str]]:
    """By row and modality, a reason that names the column furthest from its training mean."""
    found: dict[int, dict[str, str]] = {}
    scalers = loaded.model.decisions.ood_scorer.scaler.columns
    for name, flagged, scaler in zip(
        loaded.model.widths, decisions.damaged.T, scalers, strict=True
    ):
        if (record := loaded.encoders[name])["type"] != "numeric":
            continue
        network = NumericNetwork(record["options"]["buckets"])
        columns = loaded.schema.inputs[name].reads(name)
        for row in np.flatnonzero(flagged).tolist():
            cells = network.view(rows[row].inputs[name][0])
            features = torch.from_numpy(network.encode([cells]))
            squares = scaler(features, torch.tensor([True]))[0].square().numpy()
            worst = np.argmax([squares[own].sum() for own in network.features_of(cells)])
            found.setdefault(row, {})[name] = wording.unusual(name, columns[worst])
    return found
