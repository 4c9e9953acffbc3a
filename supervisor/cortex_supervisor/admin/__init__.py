"""The routes under /_supervisor/: status, control, metrics and the dashboard."""
