"""Our command with the upkeep of the search index taken out, to measure what that costs. No setting turns it off."""

from unittest import mock

from cortex_supervisor.cli import main

if __name__ == "__main__":
    with (
        mock.patch("cortex_supervisor.archive.file._NOTING_BLOCKS", ""),
        mock.patch("cortex_supervisor.search.search.Search.run"),
    ):
        main()
