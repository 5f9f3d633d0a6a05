"""Image backbones from timm checkpoints."""

from functools import partial

import numpy as np
import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_model_data_config
from timm.models._hub import load_model_config_from_path
from torch import nn
from torchvision.transforms import Resize
from torchvision.transforms.v2 import functional

from trustfuse.extract.networks.backbone import Backbone
from trustfuse.extract.networks.checkpoints import Checkpoint
from trustfuse.extract.networks.initialisation import SkipRandomWeights
from trustfuse.extract.runtime.devices import Device

_VECTORISED = ("bilinear", "bicubic")
_MOST_COPIED_PIXELS = 1 << 25


def timm_backbone(checkpoint: Checkpoint, device: Device) -> Backbone:
    checkpoint.weights()  # Given no safetensors file, timm would look for a pickle.
    config, architecture, arguments = load_model_config_from_path(checkpoint.folder)
    with SkipRandomWeights():
        model = timm.create_model(architecture, pretrained=True, pretrained_cfg=config, **arguments)
    model.reset_classifier(0)
    data = resolve_model_data_config(model)
    if data["input_size"][0] != 3:
        raise ValueError(f"it takes {data['input_size'][0]} channels, and pictures are read as RGB")
    transform = create_transform(**data, normalize=False)

    resize, *rest = transform.transforms
    vectorised = type(resize) is Resize and resize.interpolation.value in _VECTORISED
    # Only beside a GPU or integers is resizing a large part of the work.
    hurried = device.int8 or (device.is_cuda and not device.is_exact)
    if vectorised and hurried and Device().has_onednn:
        transform.transforms = [partial(_resized, resize), *rest]

    def fit(image: Image.Image) -> np.ndarray:
        return transform(image).permute(1, 2, 0).numpy()

    whole = nn.Sequential(model)  # Tuning replaces a model's parts, and this makes it one.
    return Backbone(fit, data["mean"], data["std"], whole).tuned(whole, device)


def _resized(resize: Resize, image: Image.Image) -> torch.Tensor | Image.Image:
    """On x86, torch has Pillow's filters in vector instructions: four times as fast.

    One level in 500 is rounded the other way, which is more than `exact` allows.
    """
    if image.width * image.height > _MOST_COPIED_PIXELS:
        return resize(image)
    size = [resize.size] if isinstance(resize.size, int) else resize.size
    levels = torch.from_numpy(np.array(image)).permute(2, 0, 1)
    return functional.resize(levels, size, resize.interpolation, antialias=True)
