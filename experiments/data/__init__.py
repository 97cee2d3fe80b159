"""The data sets."""

from .fashion import fashion_mnist

__all__ = ["fashion_mnist"]
