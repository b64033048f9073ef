"""What must be the same in two questions for one to be a rewording of the other.

Embeddings put two companies, or "highest" and "lowest", closer together than many true rewordings.
So the words that carry meaning must all be there, and in an order that keeps their roles.
"""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from reactune.curation.words import CJK

Terms = tuple[str, ...]

_ASKING = (
    r"(?:can|could|would|will) you|do you (?:happen to )?know|i(?:'d| would) like to know"
    r"|i (?:want|need) to know|i(?:'m| am| was) (?:wondering|curious)|let me know|quick question"
    r"|(?:tell|give|show) me|look up|find out|thank you|thanks|please|kindly|hello|hey"
    r"|^(?:hi|name|find|list|get|check|say)"
)
_ASKING_ZH = "请问|请|麻烦你?|帮我|告诉我|我想知道|查一?下|查询|谢谢|你好|是多少|是什么|[吗呢啊]"
_FILLER = frozenset(
    "a an the is are s be do does has have of for that which what there it its".split()  # noqa: SIM905
)
_SAME = {
    "was": "were|had|did",
    "price": "costs?|prices|priced",
    "how many": "number of",
    "highest": "largest|biggest|greatest|maximum|max",
    "lowest": "smallest|minimum|min",
    "more than": "(?:larger|greater|bigger) than",
    "less than": "(?:smaller|fewer) than",
    "who": "whom",
}
_SAME_ZH = {
    "价": "价格|价钱|多少钱",
    "哪个": "哪一个|哪家|哪只",
    "高": "更高",
    "低": "更低",
    "和": "与|跟",
}
_TOKEN = re.compile(rf"[{CJK}]|\d+(?:[.,:/-]\d+)*|[^\W\d_{CJK}]+|[^\w\s'\"“”‘’.,?!;:。、]")
_CLAUSE = re.compile(r"(?<!\d)[,;:.]|[,;:.](?!\d)|[?!。]")
_MAX_CLAUSES = 6


def readings(question: str, ignored: Collection[str] = ()) -> set[Terms]:
    """The question's terms, once for each clause that could stand first."""
    text = unicodedata.normalize("NFKC", question).replace("’", "'").strip()
    clauses = [terms for part in _CLAUSE.split(text) if (terms := _terms(part, tuple(ignored)))]
    turns = range(len(clauses) if 0 < len(clauses) <= _MAX_CLAUSES else 1)
    return {tuple(t for clause in clauses[n:] + clauses[:n] for t in clause) for n in turns}


def _terms(clause: str, ignored: tuple[str, ...]) -> list[str]:
    clause = clause.strip()
    clause = _dropped(ignored).sub(
        " ", clause[:1].lower() + clause[1:] if len(clause) > 2 else clause
    )
    for word, others in _SAME.items():
        clause = re.sub(rf"\b(?:{others})\b", word, clause)
    for word, others in _SAME_ZH.items():
        clause = re.sub(others, word, clause)
    # A capital marks a name, such as "Group A" or "IT", unless the whole clause is in capitals.
    tokens = _TOKEN.findall(clause.lower() if clause.isupper() else clause)
    last = len(tokens) - 1  # There, "a" or "for" is a value or carries the question.
    kept = (t for at, t in enumerate(tokens) if t not in _FILLER or (at == last and t == "a"))
    return [token.casefold() for token in kept if token != "的"]


@lru_cache(maxsize=8)
def _dropped(ignored: tuple[str, ...]) -> re.Pattern[str]:
    own = sorted(ignored, key=len, reverse=True)
    phrases = [rf"\b{re.escape(p)}\b" if p.isascii() else re.escape(p) for p in own]
    return re.compile("|".join([rf"\b(?:{_ASKING})\b", _ASKING_ZH, *phrases]))
