"""New thresholds for a trained head, from a random labelled sample of the rows that it now gets.

A shift often favours some classes, so that a threshold on the old confidence lets their errors in
first. Rows are therefore ranked by a temperature and class biases that are fitted on the sample.
Where rows are few for so many biases, each is ranked by those fitted on the other folds.
"""

import numpy as np

from trustfuse.core.latents import Examples
from trustfuse.fuse.decisions import drift
from trustfuse.fuse.decisions.acceptance import rows_to_prove
from trustfuse.fuse.decisions.held_out import HeldOutRows, Predict
from trustfuse.fuse.decisions.layer import Calibration, DecisionLayer
from trustfuse.fuse.decisions.temperature import TemperatureScaling

_FOLDS = 10
# With this many, a bias hardly fits any one row, and the folds' noise would only cost rows.
_ROWS_PER_CLASS = 60


def fewest_rows(layer: DecisionLayer) -> int:
    """With fewer, a target could not be proven even without a failure, or no batch be checked."""
    risk = (1 - layer.settings.confidence) / max(len(layer.targets), 1)
    return max([drift.FEWEST_ROWS, *(rows_to_prove(t.limit, risk) for t in layer.targets)])


def recalibrated(layer: DecisionLayer, predict: Predict, sample: Examples) -> Calibration:
    """Flags, label sets, thresholds and the reference for a shift all come from the sample."""
    probs, scorer = predict(sample.latents).probs, layer.ood_scorer
    ranking = TemperatureScaling.fit(probs, sample.targets)
    if len(np.unique(sample.groups)) >= _ROWS_PER_CLASS * probs.shape[1]:
        folds = [HeldOutRows(sample, ranking.after(predict), scorer)]
    else:
        codes, folds = np.unique(sample.groups, return_inverse=True)[1], []
        fold_of = np.random.default_rng(0).permutation(codes.max() + 1)[codes] % _FOLDS
        for own in (fold_of == number for number in np.unique(fold_of)):
            scaled = TemperatureScaling.fit(probs[~own], sample.targets[~own]).after(predict)
            folds.append(HeldOutRows(sample.take(np.flatnonzero(own)), scaled, scorer))
    fitted = DecisionLayer(scorer, Calibration(settings=layer.settings)).cross_fitted(folds)
    ranked = DecisionLayer(scorer, fitted.calibration.model_copy(update={"ranking": ranking}))
    return ranked.with_reference([HeldOutRows(sample, predict, scorer)]).calibration
