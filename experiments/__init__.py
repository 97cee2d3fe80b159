"""The experiments of Zhu et al. and of Li. Run `python -m experiments --help`."""
