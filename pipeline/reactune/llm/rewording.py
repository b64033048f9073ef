"""Reduces a question to the terms that a rewording of it must share.

Embeddings put two companies, or "highest" and "lowest", closer together than many true rewordings.
So the words that carry meaning must all be there, and in an order that keeps their roles.
"""

import re
from collections.abc import Collection
from itertools import chain

from reactune.core.words import CJK, has_chinese, normalized

Terms = tuple[str, ...]

# Polite phrases are removed only at a clause's edge. In the middle, one may be a name or a quote.
_COURTESY = re.compile(
    r"^(?:(?:(?:can|could|would|will) you|do you (?:happen to )?know|i(?:'d| would) like to know"
    r"|i (?:want|need) to know|i(?:'m| am| was) (?:wondering|curious)|let me know|please|kindly"
    r"|(?:tell|give|show) me|look up|find out|(?:name|find|list|get|check)(?= the ))\b ?"
    r"|请问|请|麻烦你?|帮我|告诉我|我想知道|查一下|查下|查询)+"
    r"|(?: please|是多少|是什么|[呢啊])$"
    r"|^(?:thank you|thanks|hello|hey|hi|quick question|谢谢|你好)$"
)
_YES_OR_NO = re.compile(r"^(?:is|are|do|does|has|have)\b")
_CONTRACTED_IS = re.compile(r"\b(what|who|where|when|how|that|it)'s\b")
_FILLER = frozenset("a an the is are be do does has have of for that which what".split())  # noqa: SIM905
_SYNONYMS = {
    "was": r"\b(?:were|had|did)\b",
    "how many": r"\bnumber of\b",
    "highest": r"\b(?:largest|biggest|greatest|maximum)\b",
    "lowest": r"\b(?:smallest|minimum)\b",
    "more than": r"\b(?:larger|greater|bigger) than\b",
    "less than": r"\b(?:smaller|fewer) than\b",
    "价": "价格$|价钱$|多少钱$",
    "哪个": "哪一个|哪家|哪只",
    "高": "更高$",
    "低": "更低$",
}
_TOKEN = re.compile(rf"[{CJK}]|\d+(?:[.,:/-]\d+)*|[^\W\d_{CJK}]+|[^\w\s'\"“”‘’.,?!;:。、]")
_SENTENCE_END = re.compile(r"[?!。;]|\.(?= |$)")
_COMMA = re.compile(r"(?<!\d)[,:]|[,:](?!\d)")
_MAX_CLAUSES = 6


def term_orders(question: str, ignored: Collection[str] = ()) -> set[Terms]:
    """Return the question's terms, in each order that keeps its meaning.

    Two questions may be rewordings if they share a reading. The clauses of a single sentence can
    rotate, so it has a reading for each clause that could come first. Phrases in `ignored` are
    left out.
    """
    text = normalized("NFKC", question).replace("’", "'")
    clauses: list[list[str]] = []
    sentence_count = 0
    for sentence in _SENTENCE_END.split(text):
        terms_by_clause = [_clause_terms(clause, ignored) for clause in _COMMA.split(sentence)]
        if any(terms_by_clause):
            sentence_count += 1
            clauses += [terms for terms in terms_by_clause if terms]
    if sentence_count != 1 or len(clauses) > _MAX_CLAUSES:
        return {tuple(chain(*clauses))}
    return {tuple(chain(*clauses[first:], *clauses[:first])) for first in range(len(clauses))}


def _clause_terms(clause: str, ignored: Collection[str]) -> list[str]:
    """Return the words of a clause that carry meaning. A yes-or-no question starts with "?"."""
    clause = _normalize_clause(clause, ignored)
    tokens = _TOKEN.findall(clause)
    if not has_chinese(clause):
        # The last word always stays. There, "a" is a value, and "of" says what is asked.
        tokens = [token for token in tokens[:-1] if token not in _FILLER] + tokens[-1:]
    terms = [token.casefold() for token in tokens]
    if _YES_OR_NO.match(clause):
        return ["?", *terms]
    return terms


def _normalize_clause(clause: str, ignored: Collection[str]) -> str:
    """Remove polite and ignored phrases, and replace each synonym with one standard word."""
    clause = " ".join(clause.split())
    # Only the first letter is lowered. A later capital marks a name, such as "Group A" or "IT".
    clause = re.sub(r"^(?:[A-Z](?=[a-z])|I(?=[ ']))", lambda first: first[0].lower(), clause)
    clause = _CONTRACTED_IS.sub(r"\1 is", clause)
    clause = _COURTESY.sub("", clause)
    if not clause.endswith("的"):
        # Only the last 的 is dropped. An earlier one may be part of a name.
        clause = "".join(clause.rsplit("的", 1))
    for word, synonyms in _SYNONYMS.items():
        clause = re.sub(synonyms, word, clause)
    for phrase in sorted(ignored, key=len, reverse=True):
        pattern = re.escape(phrase)
        if phrase.isascii():  # Chinese has no word boundaries.
            pattern = rf"\b{pattern}\b"
        clause = re.sub(pattern, " ", clause)
    return clause
