"""From a text model's last hidden states to one vector: pooling, and the layers after it."""

from collections.abc import Callable
from functools import partial

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear

from trustfuse.extract.checkpoint import Checkpoint
from trustfuse.extract.encoders._loading import unit_length
from trustfuse.extract.text_recipe import RecipeModule, unsupported_recipe


def pool(mode: str, states: Tensor, mask: Tensor) -> Tensor:
    """Map (windows, tokens, width) states to (windows, width) float32, over the tokens in `mask`.

    Padding is on the right.
    """
    places = torch.arange(1, mask.shape[1] + 1, device=mask.device) * mask
    if mode in ("cls", "last"):
        chosen = (mask.int() if mode == "cls" else places).argmax(1)
        return states[torch.arange(len(states), device=mask.device), chosen].float()
    if mode == "max":
        return states.masked_fill(~mask[..., None], -torch.inf).amax(1).float()
    real = states.masked_fill(~mask[..., None], 0)
    if mode == "weighted-mean":  # Later tokens of a causal model have seen more of the text.
        return (real.float() * places[..., None]).sum(1) / places.sum(1, keepdim=True)
    count = mask.sum(1, keepdim=True)
    return real.sum(1, dtype=torch.float32) / (count.sqrt() if mode == "sqrt-mean" else count)


def load_layer(checkpoint: Checkpoint, layer: RecipeModule) -> Callable[[Tensor], Tensor]:
    """It runs on the CPU in float32, since it sees only one vector for each text."""
    if layer.kind == "Normalize":
        return unit_length
    path = checkpoint.folder / layer.path / "model.safetensors"
    if not path.is_file():
        raise unsupported_recipe(f"a {layer.kind} module without {layer.path}/model.safetensors")
    weights = {name: values.float() for name, values in load_file(path).items()}
    if layer.kind == "LayerNorm":
        scale, shift = weights["norm.weight"], weights["norm.bias"]
        return partial(layer_norm, normalized_shape=scale.shape, weight=scale, bias=shift)
    weight = weights["linear.weight"]
    bias = weights["linear.bias"] if layer.config.get("bias", True) else None
    activation = _activation(layer.config.get("activation_function", "torch.nn.Tanh"))

    def dense(x: Tensor) -> Tensor:
        y = activation(linear(x, weight, bias))
        if not layer.config.get("use_residual"):
            return y
        return y + (x if x.shape == y.shape else linear(x, weights["residual.weight"]))

    return dense


def _activation(path: str) -> nn.Module:
    """Only torch's own, so that a checkpoint's files never get anything imported."""
    name = path.rpartition(".")[2]
    known = {*nn.modules.activation.__all__, "Identity"} - {"PReLU", "MultiheadAttention"}
    if not path.startswith("torch.nn.") or name not in known:
        raise unsupported_recipe(f"the activation {path}")
    return getattr(nn, name)().eval()
