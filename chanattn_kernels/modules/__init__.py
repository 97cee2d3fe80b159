"""The blocks as modules. Each owns its parameters and leaves the work to `functional`."""

from .cag import CAG
from .channel_attention import ChannelAttention
from .clocal import CLocal
from .eca import ECA
from .fca import FCA
from .gct import GCT
from .gsaca import GSACA, GSAMLP
from .gsop import GSoP
from .meca import MECA, MixedEncoding
from .pooling import GlobalHierarchicalPool2d, HierarchicalPool2d
from .squeeze_excite import SqueezeExcite
from .srm import SRM

__all__ = [
    "CAG",
    "ECA",
    "FCA",
    "GCT",
    "GSACA",
    "GSAMLP",
    "MECA",
    "SRM",
    "CLocal",
    "ChannelAttention",
    "GSoP",
    "GlobalHierarchicalPool2d",
    "HierarchicalPool2d",
    "MixedEncoding",
    "SqueezeExcite",
]
