"""The odds of each fault in each row, with the fault's prevalence estimated from all the rows.

Each fault is a mixture: a share of the rows has it, and the others follow a model of clean rows.
That share and the model's parameters get a prior on a grid, and a row's probability is averaged
over their posterior. So the worst rows of clean data score low, and the same rows score high where
more are like them than the clean model allows.
"""

import numpy as np
from scipy.special import expit, logit, softmax
from scipy.stats import genpareto, lognorm

from trustfuse.fuse.scaling import blocks

_SHARES = np.geomspace(1e-4, 0.4, 36)
_SHARE_PRIOR = softmax(np.log(_SHARES) / 2 - _SHARES / 0.05)
"""A gamma distribution with a mean of 2.5%."""
_MOST_ROWS = 5000
"""More rows would add little but confidence in models that are only roughly right."""
_TINY = 1e-12

_POWERS = np.geomspace(1.2, 5, 12)
"""They sharpen the probabilities, which are flattened by whatever wrong labels a head has seen."""
_LEVEL_RATIO, _MAX_LEVEL_DOUBT = 2, 0.15
_CONFIDENT_ERRORS = 0.12
"""The share of a head's own errors that its confidence does not foresee. On a hard task they look
just like wrong labels, so only what exceeds them counts."""
_CHANCE_MISMATCHES = 0.005
"""Likewise, the share of true rows whose inputs agree no better than those of different rows."""

_TAIL_START = 1.5
"""About a quarter of clean inputs have a higher damage score."""
_EDGES = np.append(np.geomspace(_TAIL_START, 45, 60), np.inf)
_SHAPES, _SCALES = np.linspace(0, 0.9, 10), np.geomspace(0.4, 3, 16)
_MEDIANS, _LOG_DEVIATIONS = np.geomspace(5, 50, 8), np.array([0.2, 0.6])
_MILD_SHARE, _MILD_MEDIAN = 0.2, 2.5
"""Whatever the rest looks like, some damage scores no higher than an unusual clean input."""
_DAMAGE_PRIOR = (_SHARE_PRIOR + np.eye(len(_SHARES))[0]) / 2
"""Half of all modalities have next to no damaged input."""


class LabelNoise:
    """With q the sharpened probability of a row's label and K classes, a share s of labels that
    are drawn at random gives the likelihood (1 - s) q + s (1 - q) / (K - 1).
    """

    def __init__(self, probs: np.ndarray, labels: np.ndarray) -> None:
        """`probs` are (rows, classes), out of fold."""
        rows = _sample(len(labels))
        # Where most rows are as sure as the surest, the rest is what wrong labels have taught.
        least, usual = np.quantile(1 - probs[rows].max(axis=1), [0.05, 0.5])
        is_level = usual < min(_LEVEL_RATIO * least, _MAX_LEVEL_DOUBT)
        self._floor = is_level * least / max(probs.shape[1] - 1, 1)
        doubts = [1 - self._sharpened(probs[rows], power).max(axis=1).mean() for power in _POWERS]
        self._own_errors = _CONFIDENT_ERRORS * np.array(doubts)[:, None]
        self._posterior = _posterior(*self._likelihoods(probs[rows], labels[rows]))

    def log_odds(self, probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        parts = [
            _log_odds(self._posterior, *self._likelihoods(probs[rows], labels[rows]))
            for rows in blocks(np.arange(len(labels)))
        ]
        return np.concatenate(parts)

    def _likelihoods(self, probs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.arange(len(labels))
        given = np.array([self._sharpened(probs, power)[rows, labels] for power in _POWERS])
        given = given.clip(_TINY, 1 - _TINY)
        wrong = (1 - given) / max(probs.shape[1] - 1, 1)
        return np.log(given + self._own_errors * (wrong - given)), np.log(wrong)

    def _sharpened(self, probs: np.ndarray, power: float) -> np.ndarray:
        """The floor is taken off smoothly, so that the probabilities keep their order."""
        logs = np.log(probs.astype(float).clip(min=_TINY))
        logs -= 3 * np.logaddexp(0, 2 * (np.log(self._floor + _TINY) - logs))
        return softmax(power * logs, axis=1)


def allowing_for_chance(log_ratios: np.ndarray) -> np.ndarray:
    """Log likelihood ratios for a mismatch, against true rows of which a few look mismatched."""
    return -np.logaddexp(np.log1p(-_CHANCE_MISMATCHES) - log_ratios, np.log(_CHANCE_MISMATCHES))


def mismatch_log_odds(log_ratios: np.ndarray, informative: np.ndarray) -> np.ndarray:
    """From log likelihood ratios, of which the `informative` ones estimate the prevalence."""
    faulty, clean = log_ratios.astype(float)[None], np.zeros((1, 1))
    rows = np.flatnonzero(informative)[_sample(informative.sum())]
    return _log_odds(_posterior(clean, faulty[:, rows]), clean, faulty)


def _posterior(clean: np.ndarray, faulty: np.ndarray) -> np.ndarray:
    """(shares, models), from (models, rows) log likelihoods."""
    shares = _SHARES[:, None, None]
    fits = np.logaddexp(np.log1p(-shares) + clean, np.log(shares) + faulty).sum(axis=2)
    return softmax(fits + np.log(_SHARE_PRIOR)[:, None])


def _log_odds(posterior: np.ndarray, clean: np.ndarray, faulty: np.ndarray) -> np.ndarray:
    each = zip(logit(_SHARES), posterior, strict=True)
    return _logit(sum(weights @ expit(odds + faulty - clean) for odds, weights in each))


def damage_log_odds(scores: np.ndarray, expected_shape: float) -> np.ndarray:
    """From the damage scores of one modality's inputs.

    Clean scores above `_TAIL_START` are generalised Pareto, with an exponential prior on the shape,
    and damaged scores are log-normal. So damage is what stands out from the modality's own tail.
    """
    counts = np.histogram(scores[_sample(len(scores))], _EDGES)[0]
    beyond = genpareto.sf(_EDGES, _SHAPES[:, None, None], _TAIL_START, _SCALES[:, None])
    # From here on the dimensions are: shares, models of clean scores, of damaged scores, and bins.
    clean = -np.diff(beyond).reshape(-1, 1, len(counts)).clip(max=-_TINY)
    clear = np.diff(lognorm.cdf(_EDGES, _LOG_DEVIATIONS[:, None], scale=_MEDIANS[:, None, None]))
    mild = np.diff(lognorm.cdf(_EDGES, _LOG_DEVIATIONS[-1], scale=_MILD_MEDIAN))
    damaged = ((1 - _MILD_SHARE) * clear + _MILD_SHARE * mild).reshape(-1, len(counts))
    in_tail = max(float(np.mean(scores >= _TAIL_START)), _TINY)
    shares = (_SHARES / in_tail).clip(max=0.9)[:, None, None, None]
    likelihoods = (1 - shares) * clean + shares * damaged
    shape_prior = -np.repeat(_SHAPES / expected_shape, len(_SCALES))[:, None]
    prior = np.log(_DAMAGE_PRIOR)[:, None, None] + shape_prior
    posterior = softmax(np.log(likelihoods) @ counts + prior)
    chances = np.tensordot(posterior, shares * damaged / likelihoods, axes=3)
    log_odds = np.maximum.accumulate(_logit(chances))
    # This keeps the order of the scores below the tail, and where the odds are level.
    order = np.minimum(scores - _TAIL_START, scores / 100)
    return np.interp(scores, _EDGES[:-1], log_odds) + order


def _sample(count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(count, min(count, _MOST_ROWS), replace=False)


def _logit(chances: np.ndarray | float) -> np.ndarray:
    return logit(np.clip(chances, _TINY, 1 - _TINY))
