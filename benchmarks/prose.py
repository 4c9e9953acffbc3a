"""Made-up text whose words are as unevenly common as those of a real language (Zipf's law)."""

import itertools
import random
from typing import Any

_VOCABULARY = 30_000
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aiou"]
_FUNCTION_WORDS = ("the", "of", "a", "to", "is", "in", "for", "that", "with", "on")
_QUESTION = "What is the {} {} of the {} that we {} for a {} in {} with {}?"


class Prose:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._vocabulary = list(itertools.islice(map("".join, itertools.product(_SYLLABLES, repeat=3)), _VOCABULARY))
        self._weights = list(itertools.accumulate(1 / rank for rank in range(1, _VOCABULARY + 1)))

    def words(self, count: int) -> list[str]:
        return self._random.choices(self._vocabulary, cum_weights=self._weights, k=count)

    def triple(self, number: int) -> dict[str, str]:
        verb, noun = self.words(2)
        value = self._sentence(self._random.randint(1, 8))
        return {"subject": f"agent:topic:{number // 6}", "predicate": f"agent:{verb}{noun.title()}", "object": value}

    def memory(self) -> dict[str, Any]:
        data = {"text": self._sentence(self._random.randint(10, 40))}
        return {"entry_type": "note", "data": data, "tags": self.words(1), "importance": 0.7, "embedding": None}

    def question_about(self, memory: dict[str, Any]) -> str:
        """Five of its seven telling words are the memory's."""
        known = [word for word in memory["data"]["text"].split() if word not in _FUNCTION_WORDS]
        return _QUESTION.format(*self._random.sample(known, 5), *self.words(2))

    def _sentence(self, telling_words: int) -> str:
        words = self.words(telling_words) + self._random.choices(_FUNCTION_WORDS, k=telling_words // 2)
        self._random.shuffle(words)
        return " ".join(words)
