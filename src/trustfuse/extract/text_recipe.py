"""How a checkpoint's authors turn a text into a vector, as its files say. It needs no torch.

The files are those that sentence-transformers writes: `modules.json` lists a transformer, its
pooling and the layers after that, each with a folder for its settings and weights.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trustfuse.extract.checkpoint import Checkpoint

RECIPE_FILES = [
    "modules.json",
    "sentence_*_config.json",
    "config_sentence_transformers.json",
    "[0-9]*_*/config.json",
    "[0-9]*_*/model.safetensors",
]
PLAIN_WINDOW, LONGEST_WINDOW = 512, 1 << 15

# Each mode's name there, its flag in older files, and its name here. Flags join in this order.
_POOLINGS = (
    ("cls", "pooling_mode_cls_token", "cls"),
    ("max", "pooling_mode_max_tokens", "max"),
    ("mean", "pooling_mode_mean_tokens", "mean"),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", "sqrt-mean"),
    ("weightedmean", "pooling_mode_weightedmean_tokens", "weighted-mean"),
    ("lasttoken", "pooling_mode_lasttoken", "last"),
)
_LAYERS = ("Dense", "LayerNorm", "Normalize", "Dropout")
_POOLED = "sentence_embedding"


@dataclass(frozen=True)
class RecipeModule:
    kind: str
    path: str
    config: Mapping[str, Any]


@dataclass(frozen=True)
class TextRecipe:
    """The defaults are those of a checkpoint that has no recipe of its own."""

    pooling: tuple[str, ...] = ("mean",)
    """The results of several are concatenated."""
    window: int | None = None
    """In tokens. If not given, `PLAIN_WINDOW`, or less if the tokenizer says so."""
    lower_case: bool = False
    prompt: str = ""
    pools_prompt: bool = True
    layers: tuple[RecipeModule, ...] = ()
    width: int | None = None
    """How many leading features are kept."""


def has_own_recipe(checkpoint: Checkpoint) -> bool:
    try:
        plain = TextRecipe(window=min(_longest(checkpoint), PLAIN_WINDOW))
        return read_recipe(checkpoint) not in (TextRecipe(), plain)
    except (NotImplementedError, ValueError, LookupError, TypeError, AttributeError):
        return True  # An encoder that needs it reports the fault when it loads.


def read_recipe(checkpoint: Checkpoint) -> TextRecipe:
    if checkpoint.is_joint:
        tokenizer = checkpoint.json("tokenizer_config.json")
        # SigLIP 2 was trained on lower case, but has Gemma's tokenizer, which ignores the
        # `do_lower_case` in its settings.
        is_gemma = str(tokenizer.get("tokenizer_class")).startswith("Gemma")
        return TextRecipe(lower_case=is_gemma and checkpoint.model_type == "siglip")
    modules = checkpoint.json("modules.json")
    if len(modules) < 2:
        return TextRecipe()
    first, pooling, *layers = (_module(checkpoint, entry) for entry in modules)
    expected = [("Transformer",), ("Pooling",), *[_LAYERS] * len(layers)]
    for module, kinds in zip([first, pooling, *layers], expected, strict=True):
        if module.kind not in kinds:
            raise unsupported_recipe(f"a {module.kind} module in place of {' or '.join(kinds)}")
    # Older versions named this file after the architecture.
    names = sorted(path.name for path in checkpoint.folder.glob("sentence_*_config.json"))
    transformer = checkpoint.json(names[0]) if names else {}
    if "message" in transformer.get("modality_config", {}) or transformer.get("processing_kwargs"):
        raise unsupported_recipe("a chat template or settings of its own for the processor")
    general = checkpoint.json("config_sentence_transformers.json")
    return TextRecipe(
        pooling=_pooling_modes(pooling.config),
        window=_longest(checkpoint, transformer.get("max_seq_length")),
        lower_case=bool(transformer.get("do_lower_case")),
        prompt=(general.get("prompts") or {}).get(general.get("default_prompt_name")) or "",
        pools_prompt=pooling.config.get("include_prompt", True),
        layers=tuple(layer for layer in layers if layer.kind != "Dropout"),
        width=general.get("truncate_dim"),
    )


def _longest(checkpoint: Checkpoint, stated: int | None = None) -> int:
    """The `stated` number of tokens, else the tokenizer's, if the model has as many positions."""
    stated = stated or checkpoint.json("tokenizer_config.json").get("model_max_length")
    limits = (stated, checkpoint.config.get("max_position_embeddings"), LONGEST_WINDOW)
    return min(limit for limit in limits if limit and limit > 0)


def unsupported_recipe(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"its sentence-transformers recipe has {what}, which is not supported. "
        "`ignore_recipe: true` among the encoder's options uses the transformer alone"
    )


def _module(checkpoint: Checkpoint, entry: Mapping[str, str]) -> RecipeModule:
    library, _, kind = entry["type"].rpartition(".")
    path = entry["path"]
    if not library.startswith("sentence_transformers"):
        raise unsupported_recipe(f"the custom module {entry['type']}")
    # Files anywhere else would not be downloaded, digested or exported.
    if not (path == "" if kind == "Transformer" else re.fullmatch(r"[0-9]+_[\w-]+", path)):
        raise unsupported_recipe(f"its {kind} module in the folder '{path}'")
    config = checkpoint.json(f"{path}/config.json") if path else {}
    if not config and kind in ("Pooling", "Dense", "LayerNorm"):
        raise ValueError(f"it lacks {path}/config.json")
    if {config.get(f"module_{end}_name") or _POOLED for end in ("input", "output")} != {_POOLED}:
        raise unsupported_recipe(f"a {kind} module that works on single tokens")
    return RecipeModule(kind, path, config)


def _pooling_modes(config: Mapping[str, Any]) -> tuple[str, ...]:
    given = config.get("pooling_mode") or [name for name, flag, _ in _POOLINGS if config.get(flag)]
    modes = [given] if isinstance(given, str) else given or ["mean"]
    ours = {name: own for name, _, own in _POOLINGS}
    if unknown := [mode for mode in modes if mode not in ours]:
        raise unsupported_recipe(f"the pooling mode '{unknown[0]}'")
    return tuple(ours[mode] for mode in modes)
