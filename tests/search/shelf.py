"""An archive in memory and its index, with no daemon around them."""

import itertools
import sqlite3

from cortex_supervisor.archive.changes import of_memory, of_triple
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.archive.formats import FORMATS
from cortex_supervisor.cortex.memories import snapshot_entry
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.search import source
from cortex_supervisor.search.index import Index
from cortex_supervisor.search.query import Query


class Shelf:
    def __init__(self, path):
        connection = sqlite3.connect(":memory:", isolation_level=None)
        connection.executescript("".join(FORMATS))
        self.file = ArchiveFile(connection)
        self.file.note(filled=list(Store))
        self.index = Index(path, [":secret:"])
        self.numbers = itertools.count(1)
        self.batches = 0

    def write(self, change):
        number = next(self.numbers)
        self.file.apply([(number, number, change)])
        return number

    def create(self, *parts):
        self.write(of_triple(Triple(*parts).id(), Triple(*parts), 1.0, "agent"))

    def remember(self, *texts, tags=()):
        for data in texts:
            given = {"entry_type": "note", "data": data, "tags": tags, "importance": 0.7, "embedding": None}
            self.write(of_memory(f"{next(self.numbers):064x}", snapshot_entry(given, 1.0), 1.0, "agent"))

    def page(self, words, **more):
        for block in self.file.take_changed_blocks():
            is_all = False
            while not is_all:
                *_, is_all = difference = source.compare(block, self.index.stamps(block), self.file)
                self.index.apply(difference)
                self.batches += 1
        return self.index.find(Query(words, **more))

    def find(self, words, **more):
        """Objects and data, best first. It fails if the index has an entry that the archive has not."""
        matches = self.page(words, **more).matches
        entries = source.look_up({match.n: match.stamp for match in matches}, self.file)
        fields = [entries[match.n][0].fields() for match in matches]
        return [each.get("object", each.get("data")) for each in fields]

    def close(self):
        self.index.close()
        self.file.connection.close()
