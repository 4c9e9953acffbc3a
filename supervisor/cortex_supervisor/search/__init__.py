"""Finding triples and memories by their words, through an index that is made from the archive."""
