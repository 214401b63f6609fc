"""Errors that the user can mend. The command line prints them without a traceback."""


class UserError(Exception):
    """The message names the cause and the mend."""


class DamagedFile(UserError):
    """One of our JSON files cannot be read."""


class DamagedShard(UserError):
    """A shard's bytes differ from what the index records."""


class Busy(UserError):
    """Another command holds the lock."""


class BadFile(UserError):
    """One image or annotation cannot be used. `pack` collects these, and reports them together."""


class Stopped(KeyboardInterrupt):
    """Raised by whoever is told of progress, to end the work. Training saves a checkpoint first."""
