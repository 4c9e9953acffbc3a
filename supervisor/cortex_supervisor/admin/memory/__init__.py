"""The routes behind the dashboard's memory view. They read the archive, and change things only through a restore."""
