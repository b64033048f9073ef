"""Finds e-mail addresses in text, and makes stand-ins that keep their link to the rest of a run."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from reactune.redaction.values import SensitiveValue

_LETTER = "A-Za-zÀ-ÖØ-öø-ɏ"
_MAX_LOCAL_PART_LENGTH = 64
_LOCAL_PART = re.compile(rf"(?<![{_LETTER}0-9._%+-])[{_LETTER}0-9._%+-]{{1,64}}\Z")
_DOMAIN = re.compile(
    r"(?:@|%40)(?:[A-Za-z0-9-]{1,63}\.){1,8}(?!(?:png|jpe?g|gif|svg)\b)[A-Za-z]{2,24}"
)
_NOT_AN_ADDRESS = re.compile(
    r"[\W_]*@.*"  # A decorator in a diff: +@app.route
    r"|git@.*"
    r"|.*@(?:\d+(?:\.\d+)?x|v?\d+\.\d+.*|self)\..*"  # icon@2x.webp, react@18.2.0.tgz
    r"|.*\.(?:webp|avif|ico|bmp|tiff?|pdf|css|js|ts|json|ya?ml|txt|tgz|gz|whl|service|socket)"
)
_REMOTE_PATH_OR_CALL = re.compile(r":[/~]|(?<!\.com)(?<!\.org)(?<!\.net)(?<!\.edu)(?<!\...)\(")
_WORD = re.compile(rf"[{_LETTER}]{{2,64}}")
_PIECE = re.compile(rf"%40|[{_LETTER}]+|\d+")
_MIN_PARTIAL_NAME_LENGTH = 4


def find_emails(text: str) -> Iterator[tuple[int, SensitiveValue]]:
    """Yield the offset of each e-mail address, and the address. It may be encoded for a URL."""
    for domain in _DOMAIN.finditer(text):
        earliest_start = max(domain.start() - _MAX_LOCAL_PART_LENGTH, 0)
        if local_part := _LOCAL_PART.search(text, earliest_start, domain.start()):
            address = local_part[0].lstrip(".") + domain[0]
            is_harmless = bool(
                _NOT_AN_ADDRESS.fullmatch(address) or _REMOTE_PATH_OR_CALL.match(text, domain.end())
            )
            yield domain.end() - len(address), SensitiveValue("email", address, 0, is_harmless)


def may_hold_email(text: str) -> bool:
    """Return False if a quick look shows that the text holds no address."""
    return "@" in text or "%40" in text


class AddressScrambler:
    """Makes the stand-ins for the addresses of one run.

    A question about "akira" is answered by the row with `akira.sato@corp.com`. So a part of an
    address stays if the run also has it as a word. It is no more secret than that word, which
    redaction does not find. Equal parts get equal stand-ins, so colleagues keep one domain.
    """

    def __init__(self, run_text: Callable[[], str]) -> None:
        self._run_text = run_text
        self._stand_ins: dict[str, str] = {}

    def make_stand_in(self, address: str, scramble: Callable[[str], str]) -> str:
        """Return the stand-in for an address with a plain `@`. An ending such as `.com` is kept."""
        name, _, domain = address.partition("@")
        host, _, ending = domain.rpartition(".")
        new_name = _PIECE.sub(lambda piece: self._replace(piece[0], scramble, True), name)
        may_keep = new_name != name  # Some part of every address must change.
        new_host = _PIECE.sub(lambda piece: self._replace(piece[0], scramble, may_keep), host)
        return f"{new_name}@{new_host}.{ending}"

    @cached_property
    def _words(self) -> set[str]:
        """Return the words that the run has outside of addresses, in lower case."""
        text = self._run_text()
        pieces, position = [], 0
        for start, address in find_emails(text):
            pieces.append(text[position:start])
            position = start + len(address.text)
        return set(_WORD.findall(" ".join([*pieces, text[position:]]).lower()))

    def _replace(self, piece: str, scramble: Callable[[str], str], may_keep: bool) -> str:
        word = piece.lower()
        if may_keep and word in self._words:
            return piece
        if word not in self._stand_ins:
            self._stand_ins[word] = scramble(word)
        stand_in = self._stand_ins[word]
        if may_keep:  # A name may run into another, as in `akirasato` or `asato`.
            for length in range(len(word) - 1, _MIN_PARTIAL_NAME_LENGTH - 1, -1):
                if word[:length] in self._words:
                    stand_in = word[:length] + stand_in[length:]
                if word[-length:] in self._words:
                    stand_in = stand_in[:-length] + word[-length:]
        cases = zip(stand_in, piece, strict=False)
        return "".join(new.upper() if old.isupper() else new for new, old in cases)
