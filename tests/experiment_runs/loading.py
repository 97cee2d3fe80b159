"""Loads a folder of images as the command line does."""

from dataclasses import replace

from experiments.data.folder import load_folder
from experiments.recipes import RECIPES


def load(folder, **options):
    return load_folder(folder, replace(RECIPES["short"], image_size=8, **options))
