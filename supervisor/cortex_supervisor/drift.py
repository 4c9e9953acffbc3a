from cortex_supervisor.launch.drift import UPGRADE, other_version

__all__ = ["UPGRADE", "other_version"]
