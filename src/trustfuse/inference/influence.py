"""How much each input moved a row's answer."""

from dataclasses import replace

import numpy as np

from trustfuse.core import predictions
from trustfuse.core.latents import Latents
from trustfuse.core.predictions import RowDecisions
from trustfuse.fuse.model import Model

INFLUENCE = "influence_"


def with_influence(model: Model, latents: Latents, decisions: RowDecisions) -> RowDecisions:
    """The prediction's details become, for each modality, the probability of the row's answer less
    that of the same answer without that input. Of several labels, it is the one that moves most."""
    probs, multilabel = decisions.prediction.probs, model.task.multilabel
    signs = np.where(predictions.predicted_mask(probs, multilabel), 1, -1 if multilabel else 0)
    details = {}
    for name in model.widths:
        details[INFLUENCE + name] = influence = np.zeros(len(latents), np.float32)
        if len(rows := np.flatnonzero(latents.present[name])):
            own = latents.take(rows, lazy=True)
            rest = Latents(own.values, {**own.present, name: np.zeros(len(rows), bool)})
            without = model.predict(rest, detailed=False).probs
            moves = (probs[rows] - without) * signs[rows]
            influence[rows] = moves[np.arange(len(rows)), np.abs(moves).argmax(axis=1)]
    return replace(decisions, prediction=replace(decisions.prediction, details=details))
