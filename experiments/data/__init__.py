"""The data sets."""

from .catalog import DATA_SETS, load_data
from .fashion import fashion_mnist
from .splits import Data

__all__ = ["DATA_SETS", "Data", "fashion_mnist", "load_data"]
