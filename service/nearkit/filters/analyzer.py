"""The analyzer: from a string to its terms, and to the keys by which postings know those."""

import functools
import hashlib
import threading
import unicodedata
from importlib import metadata

import regex
import snowballstemmer

from nearkit.kernels.attempts import before_passing_over
from nearkit.models.settings import NO_LANGUAGE
from nearkit.spaces.text.folding import fold_accents, fold_case
from nearkit_client.wire import DEFAULT_LANGUAGE

# snowballstemmer hands its work to PyStemmer where that is installed.
_STEMMERS = [
    found.version for name in ("snowballstemmer", "PyStemmer") for found in metadata.distributions(name=name)
]
# Saved text indexes are of use only while this is the same. Increase the number when the terms change.
VERSION = [4, unicodedata.unidata_version, regex.__version__, *_STEMMERS]
KEY_BYTES = 8
# Who asks for an identifier wants that very one. Counted once, it would often lose to one with some of the
# same parts, in a text that also has a few other words of the question, or that is nearer by its vector.
_QUERY_CODE_WEIGHT = 8
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 1 << 16, 32  # runs of characters between spaces
_LONGEST_INFLECTED = 100  # a longer run is no word, and stemming it could take quadratic time
_CHARACTER_COST = 4096  # splitting a character can take as long as a kernel does for this many elements

# Other ways to type an apostrophe, a hyphen and the separators in a number.
_PUNCTUATION = str.maketrans("\u2019\u02bc\u00b4\u2010\u2011\u2012\u2013\u2212\u066b\u066c", "'''-----.,")
_INVISIBLE = regex.compile(r"[\p{DI}--\u200b]", regex.V1)  # but for the space of no width
_SIGNS = regex.compile(r"[\p{So}&&\p{Block=Letterlike_Symbols}]", regex.V1)  # ™ folds to letters
_DECORATION = regex.compile(r"[\u0301\u0640\p{Me}]")  # marks of stress, Arabic's stretching line, keycaps
_OTHER_DIGITS = regex.compile(r"[\d--0-9]", regex.V1)

# Only a dictionary could find the words in these scripts, so they are read as pairs of characters.
_CJK = r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Hangul}]&&[\p{L}\p{Nl}]]"
_PAIRED = rf"[{_CJK}[\p{{Line_Break=Complex_Context}}&&[\p{{L}}\p{{M}}]]]"  # and Thai, Lao, Khmer, Burmese
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_PAIRED}]"
_RUNS = regex.compile(rf"({_PAIRED}+)|({_LETTER}++(?:(?:[-./:',]|_++){_LETTER}++)*+)", regex.V1)
_JOINED = regex.compile(r"[^',]+")
_JOINERS = regex.compile(r"[-_./:]+")
_CODE_SIGN = regex.compile(r"[\d_]")
_DECIMAL = regex.compile(r"[\d,]++\.\d++|[\d.]++,\d++")  # 1,000.5 or 1.000,5
_IDENTIFIER = regex.compile(r"_|\d\D*+\d\D*+\d")  # among codes: XK-123, but not a phrase such as 3-day
_WORD_EDGES = regex.compile(r"\b", regex.WORD | regex.V1)  # those of Unicode's annex 29

_stemming = threading.Lock()  # a stemmer has state


def _key(term: str) -> bytes:
    """63 bits of a hash for which nobody can choose another word's."""
    digest = hashlib.blake2b(term.encode(), digest_size=KEY_BYTES).digest()
    return (int.from_bytes(digest, "little") >> 1).to_bytes(KEY_BYTES, "little")


def _folded(text: str) -> str:
    text = _DECORATION.sub("", fold_accents(text))
    return fold_case(_OTHER_DIGITS.sub(lambda digit: str(unicodedata.decimal(digit[0], digit[0])), text))


class Analyzer(dict[str, bytes]):
    """As a dict, it remembers the keys of what it has met between spaces, since words recur."""

    def __init__(self, language: str, code_weight: int = 1) -> None:
        """`code_weight` is how many times a whole identifier is among the terms."""
        self._language, self._code_weight = language, code_weight
        self._stemmer = None if language == NO_LANGUAGE else snowballstemmer.stemmer(language)
        if self._stemmer:
            self._stemmer.maxCacheSize = 0  # the analyzer remembers words itself
        self._stems_accents = language not in (NO_LANGUAGE, DEFAULT_LANGUAGE)

    @functools.cached_property
    def for_queries(self) -> "Analyzer":
        return Analyzer(self._language, _QUERY_CODE_WEIGHT)

    def keys_of(self, text: str) -> bytes:
        """The int64 key of each term."""
        return b"".join(map(self.__getitem__, text.split()))

    def keys_by_reading(self, text: str) -> set[bytes]:
        """The keys of the terms in each of `_readings`. A text that has all those of one has these words."""
        if text.isascii() or not self._stems_accents:
            return {self.keys_of(text)}
        before_passing_over(_CHARACTER_COST * len(text))
        words = list(map(self._readings, text.split()))
        return {b"".join(_key(term) for readings in words for term in readings[at]) for at in (0, -1)}

    def __missing__(self, text: str) -> bytes:
        keys = b"".join(map(_key, self.terms(text)))
        if len(text) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[text] = keys
        return keys

    def terms(self, text: str) -> list[str]:
        before_passing_over(_CHARACTER_COST * len(text))
        if text.isascii():
            return self._split(text.lower())
        first, *others = self._readings(text)
        return first + [term for other in others for term in other if term not in first]

    def _readings(self, text: str) -> list[list[str]]:
        """The terms with accents dropped before stemming; and if the stemmer reads accents, after it.

        The first lets a word be typed without them. The second joins forms like informação and informações.
        """
        text = _SIGNS.sub(r" \g<0> ", _INVISIBLE.sub("", text).translate(_PUNCTUATION))
        readings = [self._split(_folded(text))]
        if self._stems_accents and len(text) <= _LONGEST_INFLECTED:
            written = unicodedata.normalize("NFKC", text)
            readings.append(list(map(_folded, self._split(fold_case(written)))))
        return readings

    def _split(self, text: str) -> list[str]:
        if text.isascii() and text.isalnum():
            return self._stems([text])
        terms: list[str] = []
        for paired, run in _RUNS.findall(text):
            if paired:
                terms += [paired[at : at + 2] for at in range(max(1, len(paired) - 1))]
            else:
                terms += self._terms_of_run(run)
        return terms

    def _terms_of_run(self, run: str) -> list[str]:
        """Of letters and digits, with single punctuation marks between them."""
        if (run.isascii() and run.isalnum()) or _DECIMAL.fullmatch(run):
            return self._stems([run])
        codes = [piece for piece in _JOINED.findall(run) if _is_code(piece)]
        whole, words = set(codes), []
        for word in _WORD_EDGES.split(run.replace("_", " ")):
            if _is_code(word):  # Unicode's rules don't split at the dots of v1.2.3
                codes += [word] * (word not in whole)
                words += _JOINERS.split(word)
            elif any(map(str.isalnum, word)):
                words.append(word)
        codes += (self._code_weight - 1) * list(filter(_IDENTIFIER.search, codes))
        return codes + self._stems(words)

    def _stems(self, words: list[str]) -> list[str]:
        if self._stemmer is None:
            return words
        stem = self._stemmer.stemWord
        with _stemming:
            return [stem(word) if len(word) <= _LONGEST_INFLECTED else word for word in words]


def _is_code(text: str) -> bool:
    """Whether it has several parts, and a digit or an underscore, and is not just a decimal number."""
    return bool(_JOINERS.search(text) and _CODE_SIGN.search(text) and not _DECIMAL.fullmatch(text))


analyzer_for = functools.cache(Analyzer)
