"""Image backbones from transformers checkpoints, joint image-text ones among them."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor

from trustfuse.extract.networks.backbone import Backbone
from trustfuse.extract.networks.checkpoints import Checkpoint
from trustfuse.extract.networks.pretrained import LOCAL, load_pretrained, unit_length
from trustfuse.extract.runtime.devices import Device


def transformers_backbone(checkpoint: Checkpoint, device: Device) -> Backbone:
    model = load_pretrained(checkpoint)
    if checkpoint.is_joint:
        del model.text_model
    elif model.config.model_type == "vision-encoder-decoder":
        model = model.encoder
    elif model.main_input_name != "pixel_values":
        raise ValueError(f"a {model.config.model_type} model does not take pictures")
    if getattr(model.config, "mask_ratio", 0):
        model.config.mask_ratio = 0.0  # A masked autoencoder drops random patches even when frozen.
    # The backends resize slightly differently, and which is the default depends on the install.
    processor = AutoImageProcessor.from_pretrained(checkpoint.folder, backend="pil", **LOCAL)
    has_class_token = any("cls_token" in name for name, _ in model.named_parameters())

    def fit(image: Image.Image) -> np.ndarray:
        fitted = processor(image, do_rescale=False, do_normalize=False)["pixel_values"][0]
        return np.moveaxis(fitted, 0, -1)

    def forward(batch: torch.Tensor) -> torch.Tensor:
        if checkpoint.is_joint:
            return unit_length(model.get_image_features(pixel_values=batch).pooler_output)
        return _pooled(model(pixel_values=batch), has_class_token)

    return Backbone(fit, *_statistics(processor), forward).tuned(model, device)


def _statistics(processor: Any) -> tuple[list[float], list[float]]:
    """The mean and deviation, read from what the processor makes of black and white pictures."""
    black, white = (
        np.asarray(processor(Image.new("RGB", (8, 8), colour))["pixel_values"][0])[:, 0, 0]
        for colour in ("black", "white")
    )
    std = 1 / (white - black)
    return (-black * std).tolist(), std.tolist()


def _pooled(output: Any, has_class_token: bool) -> torch.Tensor:
    if output.get("pooler_output") is not None:
        return output.pooler_output.flatten(1)
    states = output.last_hidden_state
    if states.ndim == 4:
        return states.float().mean((2, 3))
    return states[:, 0] if has_class_token else states.float().mean(1)
