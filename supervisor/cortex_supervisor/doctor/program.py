"""The Cortex binary and its version, and the daemon's."""

from collections.abc import Iterator

from cortex_supervisor.cortex import binary
from cortex_supervisor.doctor.findings import Finding, Installation, fault, ok, warning
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.launch import drift

_REPLACE = "Replace it with `cortex-supervisor update --latest`."


def examine(installation: Installation) -> Iterator[Finding]:
    cortex = installation.settings.cortex
    yield _examine_binary(installation) if cortex.auto_start else ok("None is needed: cortex.autoStart is false.")
    if installation.status and (versions := drift.other_version(installation.status)):
        yield warning("daemon_version", versions, drift.UPGRADE)
    if installation.status is None and installation.layout.update_plan.exists():
        mend = "Start the supervisor, which undoes it; then update again."
        yield warning("update_interrupted", "An update was interrupted.", mend)


def _examine_binary(installation: Installation) -> Finding:
    cortex = installation.settings.cortex
    if (path := binary.locate(cortex.binary_path)) is None:
        if file := binary.unrunnable(cortex.binary_path):
            return fault(
                "binary_not_executable", f"{file} is not executable.", f"As its owner, {binary.how_to_allow(file)}."
            )
        mend = f"{binary.how_to_install(installation.layout.proven_binary)}. Or set cortex.binaryPath."
        return fault("binary_missing", f"There is no Cortex at {binary.where_expected(cortex.binary_path)}.", mend)
    try:
        version = binary.read_version(path)
    except SupervisorError as error:
        return fault("binary_broken", f"{error}.", _REPLACE)
    if version is None:
        return warning("version_unknown", f"{path} gives no version, so it is very old or not Cortex.", _REPLACE)
    if known := binary.known_fault(version):
        return fault("version_bad", f"{path}: {known}", _REPLACE)
    if version < binary.MINIMUM:
        old = f"{path} is Cortex {version}, older than {binary.MINIMUM}"
        if cortex.strict_version_check:
            return fault("version_refused", f"{old}, and cortex.strictVersionCheck is on.", _REPLACE)
        return warning("version_old", f"{old}.", _REPLACE)
    if version > binary.NEWEST_KNOWN:
        message = f"{path} is Cortex {version}, newer than {binary.NEWEST_KNOWN}, so {binary.UNKNOWN_ROUTES}."
        return warning("version_newer", message, "Upgrade cortex-supervisor once a release knows that version.")
    return ok(f"{path} is Cortex {version}.")
