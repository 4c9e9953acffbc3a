"""The words of an entry, and the terms of a query. Both are spelt the same way. No I/O.

The index takes English endings off these words itself. To change what `words_of` gives, raise `index.VERSION`.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

_LONGEST_WORD = 64

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul. Korean has spaces, but joins its particles to the word before.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff"
    "\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
)
_ASCII_SEPARATORS = r"\x00-/:-@\[-`{-\x7f"
_RUN = re.compile(f"([{_UNSPACED}]+)|([^{_ASCII_SEPARATORS}{_UNSPACED}]+)")
# A Han character with only kana or Chinese function words beside it is a word by itself.
_HAN = "(?![的了在是吗呢吧和我你他她它们哪什么谁这那])[\u4e00-\u9fff]"
_LONE_HAN = re.compile(f"(?<!{_HAN}){_HAN}(?!{_HAN})")
# The accents of Latin, Greek and Cyrillic, the vowel signs that Hebrew and Arabic mostly omit, and invisible marks.
_IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\u0670\xad\u200c-\u200f\u2060\ufe00-\ufe0f]"
)
_LOOK_ALIKES = str.maketrans("øØłŁđĐħĦ\u0131\u2019", "oOlLdDhHi'") | str.maketrans(
    {"æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe"}
)
_NEITHER_ASCII_NOR_LETTER = re.compile(r"[^\x00-\x7f\w]")
_CONTRACTION = re.compile(r"(\b[a-z]{1,6}n't\b)|(?<=\w)'(?:s|d|m|re|ve|ll)\b", re.IGNORECASE)
_UUID = re.compile(r"(?<![0-9a-z])([0-9a-f]{8})(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![0-9a-z])", re.IGNORECASE)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z](?!s(?![a-z]))[a-z])")
# Porter's stemmer keeps "deployment" apart from "deploy", and "allergic" from "allergy".
_MISSED_ENDING = re.compile(r"(?:(?<=[aeiou])yments?|(?<=[a-z]{3}g)ic(?:al|ally)?)$")

# English, then Spanish, Portuguese, French and German without accents. A word that means something else in English,
# such as "son", "die" or "mit", is left out.
_FUNCTION_WORDS = """
    a about am an and any anything are as at be been being but by can could did do does for from had has have he her
    hers him his how i if in into is it its may me might must my not of on or our ours please shall she should so some
    something than that the their theirs them then there these they this those to us was we were what when where which
    who whom whose why will with would you your yours
    al como cual cuales cuando de del donde el en es esta estan la las lo los mi para por que quien se su sus tiene un
    una da das em meu minha na onde qual quando quem uma
    au avec ce cette dans du elle est et il je le les mes nous ou quand quel quelle quelles quels qui quoi sont sur une
    auf dem der ein eine einen ich im ist mein meine sind und von wann welche welchem welchen welcher welches wer wie
    wir wo zu
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


class Term(NamedTuple):
    """One word of a query."""

    word: str
    parts: tuple[str, ...] = ()
    """Of a word in camelCase. An entry that has all of these has the word too."""


def words_of(text: str) -> list[str]:
    """Each once. Where a script has no spaces, every character and every pair of neighbours counts as a word."""
    words: list[str] = []
    # A UUID is one word, or its groups would pass for ports and years. People shorten it to its first group.
    for unspaced, spaced in _RUN.findall(_UUID.sub(lambda uuid: f"{_joined(uuid)} {uuid[1]}", plain(text))):
        if spaced.islower():  # Most words are, and need no splitting.
            words.append(_folded(spaced))
        elif spaced:
            word, parts = _term(spaced)
            words += (word, *parts)
        else:
            characters = _characters(unspaced)
            words += (*characters, *_pairs(characters))
    return list(dict.fromkeys(words))


def terms_of(query: str) -> tuple[list[Term], list[Term]]:
    """The terms that find entries, and the function words, which only rank them unless the query has nothing else."""
    terms = list({term.word: term for term in _terms(query)}.values())
    telling = [term for term in terms if term.word not in FUNCTION_WORDS]
    return (telling, [term for term in terms if term.word in FUNCTION_WORDS]) if telling else (terms, [])


def _terms(query: str) -> Iterator[Term]:
    for unspaced, spaced in _RUN.findall(_UUID.sub(_joined, plain(query))):
        if spaced:
            yield _term(spaced)
        else:
            pairs = _pairs(characters := _characters(unspaced))
            yield from map(Term, pairs or characters)
            if len(pairs) > 1:
                yield from map(Term, _LONE_HAN.findall(unspaced))


def _joined(uuid: re.Match[str]) -> str:
    return uuid[0].replace("-", "").lower()


def _term(run: str) -> Term:
    if len(parts := _HUMP.split(run)) == 1:
        return Term(_folded(run))
    return Term(_folded(run), tuple(map(_folded, parts)))


def _folded(word: str) -> str:
    word = word.casefold()[:_LONGEST_WORD]
    return _MISSED_ENDING.sub("y", word) if "yment" in word or "gic" in word else word


def plain(text: str) -> str:
    """With no accents or contractions, and with a space for any punctuation or symbol from beyond ASCII."""
    if not text.isascii():
        text = _NEITHER_ASCII_NOR_LETTER.sub(lambda found: _unless_symbol(found[0]), text.translate(_LOOK_ALIKES))
        text = unicodedata.normalize("NFC", _IGNORED.sub("", unicodedata.normalize("NFKD", text)))
    return _CONTRACTION.sub(lambda found: "not" if found[1] else "", text) if "'" in text else text


@lru_cache(maxsize=1024)
def _unless_symbol(character: str) -> str:
    return character if _is_mark(character) or _IGNORED.match(character) else " "


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _characters(run: str) -> list[str]:
    """A vowel sign or tone mark stays with the letter that bears it."""
    characters: list[str] = []
    for each in run:
        if characters and _is_mark(each):
            characters[-1] = (characters[-1] + each)[:_LONGEST_WORD]
        else:
            characters.append(each)
    return characters


def _pairs(characters: list[str]) -> list[str]:
    return [first + second for first, second in pairwise(characters)]
