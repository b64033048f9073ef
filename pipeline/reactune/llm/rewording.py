"""What must be the same in two questions for one to be a rewording of the other.

Embeddings put two companies, or "highest" and "lowest", closer together than many true rewordings.
So the words that carry meaning must all be there, and in an order that keeps their roles.
"""

import re
from collections.abc import Collection

from reactune.core.words import CJK, has_chinese, normalized

Terms = tuple[str, ...]

# Only at a clause's edge, since in its middle any of these may be a name or a quotation.
_COURTESY = re.compile(
    r"^(?:(?:(?:can|could|would|will) you|do you (?:happen to )?know|i(?:'d| would) like to know"
    r"|i (?:want|need) to know|i(?:'m| am| was) (?:wondering|curious)|let me know|please|kindly"
    r"|(?:tell|give|show) me|look up|find out|(?:name|find|list|get|check)(?= the ))\b ?"
    r"|请问|请|麻烦你?|帮我|告诉我|我想知道|查一下|查下|查询)+"
    r"|(?: please|是多少|是什么|[呢啊])$"
    r"|^(?:thank you|thanks|hello|hey|hi|quick question|谢谢|你好)$"
)
_YES_OR_NO = re.compile(r"^(?:is|are|do|does|has|have)\b")
_IS = re.compile(r"\b(what|who|where|when|how|that|it)'s\b")
_FILLER = frozenset("a an the is are be do does has have of for that which what".split())  # noqa: SIM905
_SAME = {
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


def readings(question: str, ignored: Collection[str] = ()) -> set[Terms]:
    """The question's terms. In a single sentence, once for each clause that could stand first."""
    text = normalized("NFKC", question).replace("’", "'")
    parts = (_COMMA.split(sentence) for sentence in _SENTENCE_END.split(text))
    sentences = [[terms for c in part if (terms := _terms(c, ignored))] for part in parts]
    clauses = [clause for sentence in sentences for clause in sentence]
    movable = sum(map(bool, sentences)) == 1 and len(clauses) <= _MAX_CLAUSES
    turns = range(len(clauses) if movable else 1)
    return {tuple(t for clause in clauses[n:] + clauses[:n] for t in clause) for n in turns}


def _terms(clause: str, ignored: Collection[str]) -> list[str]:
    """Past the first letter, a capital marks a name, such as "Group A" or "IT"."""
    clause = " ".join(clause.split())
    clause = re.sub(r"^(?:[A-Z](?=[a-z])|I(?=[ ']))", lambda first: first[0].lower(), clause)
    clause = _COURTESY.sub("", _IS.sub(r"\1 is", clause))
    if not clause.endswith("的"):
        clause = "".join(clause.rsplit("的", 1))  # An earlier one may be part of a name.
    for word, others in _SAME.items():
        clause = re.sub(others, word, clause)
    for phrase in sorted(ignored, key=len, reverse=True):
        edge = r"\b" if phrase.isascii() else ""
        clause = re.sub(f"{edge}{re.escape(phrase)}{edge}", " ", clause)
    tokens = _TOKEN.findall(clause)
    filler = () if has_chinese(clause) else _FILLER
    # At the end, "a" is a value, and "of" says what is asked.
    kept = [token for token in tokens[:-1] if token not in filler] + tokens[-1:]
    return ["?"] * bool(_YES_OR_NO.match(clause)) + [token.casefold() for token in kept]
