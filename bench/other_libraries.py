"""Small models of libraries other than timm and torchvision, for `bench.families`.

Each library is imported only when it is asked for. The extra `families` installs them all.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

# A model's builder, and the maker of its inputs.
Cases = dict[str, tuple[Callable[[], nn.Module], Callable[[], list[Tensor]]]]


def _of_shape(*shape: int) -> Callable[[], list[Tensor]]:
    return lambda: [torch.randn(shape)]


def segmentation_models_pytorch() -> Cases:
    from segmentation_models_pytorch import Unet

    build = partial(Unet, "efficientnet-b0", encoder_weights=None, decoder_attention_type="scse")
    return {"EfficientNet U-Net with scSE": (build, _of_shape(3, 3, 64, 64))}


def monai() -> Cases:
    from monai.networks.nets import EfficientNetBN, SEResNet50

    efficientnet = partial(EfficientNetBN, "efficientnet-b0", pretrained=False)
    senet = partial(SEResNet50, layers=(1, 1, 1, 1), in_channels=3)
    return {
        "EfficientNet": (efficientnet, _of_shape(3, 3, 64, 64)),
        "EfficientNet, 3-D": (partial(efficientnet, spatial_dims=3), _of_shape(3, 3, 32, 32, 64)),
        "SE-ResNet, 1-D": (partial(senet, spatial_dims=1), _of_shape(3, 3, 128)),
        "SE-ResNet, 3-D": (partial(senet, spatial_dims=3), _of_shape(3, 3, 32, 32, 64)),
    }


def transformers() -> Cases:
    import transformers as library

    configs = (
        library.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280),
        library.RegNetConfig(hidden_sizes=[16, 32], depths=[1, 2], groups_width=8),
    )
    return {
        config.model_type: (partial(library.AutoModel.from_config, config), _of_shape(3, 3, 64, 64))
        for config in configs
    }


def spandrel() -> Cases:
    from spandrel.architectures import HAT, RCAN, NAFNet

    builders = {
        "RCAN": partial(RCAN.RCAN, n_resgroups=2, n_resblocks=2),
        "NAFNet": partial(NAFNet.NAFNet, enc_blk_nums=[1, 1], dec_blk_nums=[1, 1]),
        "HAT": partial(
            HAT.HAT, depths=(2,), num_heads=(2,), window_size=8, upsampler="pixelshuffle"
        ),
    }
    return {name: (build, _of_shape(3, 3, 16, 16)) for name, build in builders.items()}


def speechbrain() -> Cases:
    from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN

    build = partial(ECAPA_TDNN, 20, channels=[32, 32, 32, 32, 96])
    return {
        "ECAPA": (build, _of_shape(3, 40, 20)),
        "ECAPA, masked": (build, lambda: [torch.randn(3, 40, 20), torch.tensor([1.0, 0.5, 0.7])]),
    }


FAMILIES = {
    cases.__name__: cases
    for cases in (segmentation_models_pytorch, monai, transformers, spandrel, speechbrain)
}
