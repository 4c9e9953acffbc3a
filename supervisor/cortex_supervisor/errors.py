"""Errors that are meant for a person: what failed, why, and what to try."""

EX_CONFIG = 78


class SupervisorError(Exception):
    """Something could not be done. The message is complete and needs no traceback."""

    exit_code = 1


class ConfigurationError(SupervisorError):
    """A fault that starting again cannot mend, such as bad settings or a port held by a stranger."""

    exit_code = EX_CONFIG


class AlreadyRunning(ConfigurationError):
    """Another supervisor has this data folder."""
