"""An exception for each kind of error. Each is also the built-in one that fits."""


class Error(Exception):
    """Anything that can go wrong in Seafan."""


class IoError(Error, OSError):
    """A file could not be opened, read or written."""


class MissingFileError(IoError, FileNotFoundError):
    """A file or a folder does not exist."""


class BadFileError(Error, ValueError):
    """A file is damaged, or doesn't hold what it was read for."""


class UnsupportedError(Error, NotImplementedError):
    """An operator, a type or a feature is valid, but Seafan, the device or the format lacks it."""


class InputError(Error, ValueError):
    """What a run was given doesn't fit: a name, a type, a shape, or a value such as an index."""


class GraphError(Error, ValueError):
    """The operations of a model don't fit together."""


class ArgumentError(Error, ValueError):
    """A call was given something that it can't take, such as an option out of range."""


class NumericalError(Error, ArithmeticError):
    """A value became infinite or NaN where that is watched for, as in training."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device has too little memory."""


class CancelledError(Error, RuntimeError):
    """A run was cancelled. Ctrl-C raises `KeyboardInterrupt` instead."""


class DeviceError(Error, RuntimeError):
    """A device failed, or can't be used."""


class RanksError(Error, RuntimeError):
    """Another rank of the job failed, or the ranks can't reach each other."""
