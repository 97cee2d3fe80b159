"""The error that the command line prints without a traceback."""


class ExperimentError(Exception):
    """Something that the user can mend: an option, a data set or a checkpoint."""
