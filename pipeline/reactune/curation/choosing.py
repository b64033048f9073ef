"""The choices that depend on the other runs. Each gives the reason to drop some of the cards."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median

from reactune.config.schema import Config
from reactune.curation.duplicates import find_duplicates
from reactune.curation.signatures import RunSignature

Cards = dict[int, RunSignature]


def choose(cards: Cards, config: Config) -> Iterator[tuple[int, str]]:
    """Take the runs that are not chosen out of `cards`, and yield each with its reason."""
    for choice in (find_duplicates, _shortest, _balance, _limit):
        for number, reason in sorted(choice(cards, config).items(), key=lambda pair: pair[1]):
            del cards[number]
            yield number, reason


def _shortest(cards: Cards, config: Config) -> dict[int, str]:
    order = sorted(cards, key=lambda number: cards[number].length)
    beyond = _beyond(((n, cards[n].task) for n in order), config.curate.per_task)
    return dict.fromkeys(beyond, "longer_run")


def _balance(cards: Cards, config: Config) -> dict[int, str]:
    """A run counts for the rarest tool that it uses, so that no rare tool loses a run."""
    uses = Counter(tool for card in cards.values() for tool in card.tools)
    if not (config.curate.balance and uses):
        return {}
    calling = sorted((n for n in cards if cards[n].tools), key=lambda n: cards[n].content)
    rarest = [(n, min(cards[n].tools, key=lambda tool: (uses[tool], tool))) for n in calling]
    typical = median(Counter(tool for _, tool in rarest).values())
    return dict.fromkeys(_beyond(rarest, config.curate.balance * typical), "common_tool")


def _limit(cards: Cards, config: Config) -> dict[int, str]:
    return dict.fromkeys(list(cards)[config.curate.max_runs or len(cards) :], "over_max_runs")


def _beyond(keyed: Iterable[tuple[int, object]], limit: float) -> Iterator[int]:
    seen = Counter[object]()
    for number, key in keyed:
        seen[key] += 1
        if seen[key] > limit:
            yield number
