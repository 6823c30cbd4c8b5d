"""The errors that reach users. Each message names the cause and the next step."""

import errno

SEE_DOCTOR = "Run `paritop doctor`"


class ParitopError(Exception):
    """A problem for the user to read: one line, and in `detail` whatever a runtime printed."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.detail = detail


class UsageError(ParitopError):
    """An argument or paritop.toml is wrong, so nothing was checked."""


class ModelError(ParitopError):
    """A model could not be read, loaded or run: the verdict is `error`."""


class RunnerLostError(ModelError):
    """The process that ran a model crashed, hung or was disconnected."""

    def bare(self) -> "RunnerLostError":
        """A copy without the traceback, which would keep every tensor in its frames alive."""
        return type(self)(self.message)


class DiskFullError(RunnerLostError):
    """There was no room for a check's temporary files. That says nothing about the model, so it is tried again."""

    @classmethod
    def of(cls, problem: BaseException) -> "DiskFullError | None":
        """None if the problem is another."""
        is_full = isinstance(problem, OSError) and problem.errno in (errno.ENOSPC, errno.EDQUOT)
        return cls("the disk is full. Free some space, or set PARITOP_HOME") if is_full else None


class RunnerHungError(RunnerLostError):
    """A runner timed out. That says nothing about the model, so it is never a refusal or a reason to skip."""


class StalledError(RunnerHungError):
    """paritop's own work stopped making progress."""


class RunnerDisconnectedError(RunnerLostError):
    """The connection to a runner's device broke, so how the runner ended is not known."""


class RefusedError(ModelError):
    """A runtime would not load or run a model, and is still in good order."""


class LoadRefusedError(RefusedError):
    """A runtime refused the model itself, and not an input."""


class MismatchError(ParitopError):
    """The two models cannot be given the same inputs: the verdict is `inconclusive`."""


class UnavailableError(ParitopError):
    """A target cannot take a model: the verdict is `skipped`."""


class OutdatedRuntimeError(UnavailableError):
    """The model needs a newer version of the runtime. `need` says so in one sentence."""

    def __init__(self, need: str, step: str, detail: str = "") -> None:
        super().__init__(f"{need}. {step}", detail)
        self.need = need


class OtherFormatError(UnavailableError):
    """The target runs a runtime that does not take the model's format."""


class ExcludedError(UnavailableError):
    """paritop.toml excludes the cell."""


class ReferenceTargetError(UnavailableError):
    """The cell would compare a model with itself on the target that is the reference for the others."""


class SwitchedOffError(UnavailableError):
    """The user switched the target off."""


class UnapprovedError(ModelError):
    """The cell needs a command that the user has not approved."""


class CheckCancelledError(ModelError):
    """The user stopped the check."""
