"""Tells a person's own words from what they quote or paste, and a statement from a question or a supposition."""

import re

from muntin.text import sentences, terms

QUOTED = "[…]"  # Stands where a quotation was.
_LONGEST = 2_500  # Characters. Of a longer message, only the opening paragraph is taken to be typed.


def either(words: str) -> str:
    """A pattern for any of some words, in which `_` is a space."""
    return f"(?:{'|'.join(words.split()).replace('_', ' ')})"


_ENCLOSED = re.compile(
    r"```.*?(?:```|\Z)|\"\"\".*?(?:\"\"\"|\Z)|<([A-Za-z][\w-]{0,40})(?:\s[^<>]{0,200})?>.*?(?:</\1>|\Z)|^ *>[^\n]*",
    re.S | re.M,
)
_QUOTATION = re.compile(
    r"\"[^\"]*(?:\"|\Z)|“[^”]*(?:”|\Z)|«[^»]*(?:»|\Z)|`[^`]*`|(?<!\w)['‘](?=\w).{1,600}?['’](?!\w)", re.S
)
_TITLE_WORDS = 5
_FIRST_PERSON = re.compile(r"\b(?:i|my|always|never)\b", re.I)
_LEADS_IN = either(
    """about_(?:me|myself) remember(?:_this|_that)? note update correction fyi btw ps by_the_way news fact reminder
    for_the_record thing context background preferences? know question change edit"""
)
_TEXTS = "text e-?mail message letter note post review bio essay story poem paragraph sentence draft transcript page"
# What follows one of these is someone else's text, or make-believe.
_FOREIGN = re.compile(
    rf"""^\W{{0,9}}(?:dear\ \w+|-{{3}}|forwarded\ message|(?:tool|function)[ _](?:result|output|response))
      | \b(?:pretend|role-?play|hypothetical(?:ly)?|in\ character|let['’]?s\ say|act\ as)\b
      | (?:^|[.!?,]\ )(?:now\ |please\ |just\ |let['’]?s\ |c(?:an|ould)\ you\ (?:please\ )?)?
        (?:imagine|suppose|assume|say\ (?=i\b)|translate|proofread|rephrase|rewrite|paraphrase)\b
      | \b(?:here(?:['’]s|\ is)|below\ is|the\ following|(?:summari[sz]e|read|check|edit|fix|got|received)\ this)
        \ (?:[\w'’]+\ ){{0,3}}{either(_TEXTS)}\b""",
    re.I | re.X | re.M,
)
_COLON = re.compile(rf"(\b{_LEADS_IN}|\b(?:is|are|to))?:(?=\s|\Z)", re.I)
_REPORTING = re.compile(r"\b(?:said|says|wrote|writes|told me|told us|reads),? (?:I|my|we)\b", re.I)
_WORD = re.compile(r"\w(?:[\w@.'-]*\w)?[+#]*")
_ARTICLES = frozenset({"a", "an", "the", "some"})


def own_sentences(text: str) -> list[str]:
    if len(text) > _LONGEST:
        opening, gap, _ = text[:_LONGEST].partition("\n\n")
        text = opening if gap else ""
    text = _QUOTATION.sub(_unless_a_title, _ENCLOSED.sub("\n", text))
    found = []
    for line in text[: _own_length(text)].splitlines():
        for start, end in sentences(line):
            found.append(sentence := " ".join(line[start:end].lstrip("-*• ").split()))
            if _REPORTING.search(sentence):  # A report may run on without quotation marks.
                return found
    return found


def first_line(text: str) -> str:
    """The first that is neither code nor in tags."""
    return _ENCLOSED.sub("\n", text).strip().partition("\n")[0]


def gist(text: str) -> str:
    """The same for texts that differ only in case, punctuation, articles and word endings."""
    words = [word for word in _WORD.findall(text.lower()) if word not in _ARTICLES]
    return " ".join(" ".join(terms(word)) or word if word.isalpha() else word for word in words) or text


def _unless_a_title(quotation: re.Match[str]) -> str:
    text = quotation[0]
    return text if len(text.split()) <= _TITLE_WORDS and not _FIRST_PERSON.search(text) else QUOTED


def _own_length(text: str) -> int:
    """Up to the end of the words that introduce a foreign text."""
    end = next((colon.start() for colon in _COLON.finditer(text) if not colon[1]), len(text))
    if foreign := _FOREIGN.search(text, 0, end):
        stop = re.compile(r"[.!?,\n]|\Z").search(text, foreign.end(), end)
        return stop.end() if stop else end
    return end
