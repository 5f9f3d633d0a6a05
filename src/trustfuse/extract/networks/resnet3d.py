"""torchvision's 3D ResNets (Tran et al., CVPR 2018), preprocessed as on Kinetics-400."""

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models import get_model, get_model_weights
from torchvision.transforms.functional import center_crop, pil_to_tensor, resize

from trustfuse.extract.networks.backbone import Backbone
from trustfuse.extract.networks.checkpoints import Checkpoint
from trustfuse.extract.networks.initialisation import SkipRandomWeights
from trustfuse.extract.runtime.devices import Device


def resnet3d_backbone(checkpoint: Checkpoint, device: Device) -> Backbone:
    architecture = checkpoint.config["architecture"]
    with SkipRandomWeights():
        model = get_model(architecture)
    model.fc = torch.nn.Identity()
    weights = load_file(checkpoint.weights())
    model.load_state_dict({name: w for name, w in weights.items() if not name.startswith("fc.")})
    _fold_batch_norms(model.eval().requires_grad_(False))
    model.to(device.name, device.dtype, memory_format=torch.channels_last_3d)
    preset = get_model_weights(architecture).DEFAULT.transforms()

    def fit(image: Image.Image) -> np.ndarray:
        resized = resize(pil_to_tensor(image), preset.resize_size, antialias=False)
        return center_crop(resized, preset.crop_size).permute(1, 2, 0).numpy()

    return Backbone(fit, preset.mean, preset.std, model, device)


def _fold_batch_norms(model: torch.nn.Module) -> None:
    for block in [m for m in model.modules() if isinstance(m, torch.nn.Sequential)]:
        for n in range(1, len(block)):
            conv, norm = block[n - 1], block[n]
            if isinstance(conv, torch.nn.Conv3d) and isinstance(norm, torch.nn.BatchNorm3d):
                block[n - 1], block[n] = fuse_conv_bn_eval(conv, norm), torch.nn.Identity()
