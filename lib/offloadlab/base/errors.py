"""The errors a user can mend. Each message names the cause and, where there is one, the remedy."""


class Error(Exception):
    """Base of every error that offloadlab raises on purpose."""


class ModelError(Error):
    """A model file or a built graph is invalid, or cannot be expressed in the format asked for."""


class InputError(Error):
    """Input data, an argument or a settings file is wrong, or does not fit the model."""


class LimitError(Error):
    """A model is larger than one of the adjustable limits."""


class UnsupportedError(Error):
    """The request is valid, but nothing here can carry it out."""


class TargetError(Error):
    """A target is unknown, is misconfigured, or refuses to compile a region."""


class WorkerError(Error):
    """A runtime in a child process or on a device failed, died, hung or could not be reached."""


class SetupError(Error):
    """Something that has to be installed is missing."""
