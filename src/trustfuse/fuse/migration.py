"""The present names of the tensors that were saved in format 1. Their values need no change."""

import re
from collections.abc import Sequence

_EXPERT = r"head\.kernel_experts\.by_modality\.\d+"
_FEATURE_MAP = rf"{_EXPERT}\.feature_map"

# For each module, as a pattern of its present path: its attributes' old names and new names.
_RENAMED = {
    "": {"atypicality": "ood_scorer"},
    "ood_scorer": {"shells": "distances"},
    r"ood_scorer\.distances\.\d+": {
        "typical": "mean_squares",
        "centre": "log_mean",
        "spread": "log_std",
    },
}
_RENAMED_IN_GMF = {r"head\.geometry": {"usual_arrival": "mean_arrival"}}
_RENAMED_IN_TRUST = {
    "head": {
        "panel": "kernel_experts",
        "network": "mlp_experts",
        "evidence": "calibrator",
        "health": "damage_scorer",
        "large": "uses_mlp",
    },
    r"head\.kernel_experts": {"modules_by_modality": "by_modality"},
    r"head\.kernel_experts\..+": {"sharpness": "gamma"},
    _EXPERT: {
        "space": "feature_map",
        "expert": "classifier",
        "aside": "auxiliary",
        "surprise": "variance",
    },
    _FEATURE_MAP: {"static": "white_noise", "embedding": "is_embedding", "rooted": "takes_roots"},
    rf"{_FEATURE_MAP}\.white_noise": {"quiet": "minor_axes"},
    r"head\.mixture": {
        "overlap": "log_overlap",
        "closing": "log_gate_slopes",
        "alarm": "severe_slope",
        "allowance": "familiar_discount",
        "optional": "often_absent",
        "worst": "max_damage",
    },
}
_RENAMED_BY_HEAD = {
    "trust": _RENAMED_IN_TRUST,
    "gmf": _RENAMED_IN_GMF,
    "gmf-literal": _RENAMED_IN_GMF,
}


def name_from_format_1(name: str, heads: Sequence[str]) -> str:
    """`name` starts with a model's number, and `heads` names each model's head.

    The attributes of any other head, such as a user's own, keep their names.
    """
    number, *parts = name.split(".")
    renamed = _RENAMED | _RENAMED_BY_HEAD.get(heads[int(number)], {})
    for depth, part in enumerate(parts):
        for module, names in renamed.items():
            if part in names and re.fullmatch(module, ".".join(parts[:depth])):
                parts[depth] = names[part]
    return ".".join([number, *parts])
