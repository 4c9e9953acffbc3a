"""History, undo, backups, export and import. A command reads the archive itself; only the supervisor changes things."""
