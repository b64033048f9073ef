"""Finds repeated runs. Only runs about the same things are compared, so two tasks that differ in
an entity stay apart however much text they share."""

from collections import defaultdict
from functools import partial

from reactune.config.schema import Config
from reactune.curation.signatures import PERMUTATIONS, RunSignature
from reactune.parallel import map_batches

Numbered = list[tuple[int, RunSignature]]

_BAND_BYTES = 8
_BUCKET = 8
"""Runs remembered for one band. It keeps the work linear where many runs are almost alike."""


def find_duplicates(cards: dict[int, RunSignature], config: Config) -> dict[int, str]:
    """The reason to drop each run that repeats a shorter or an earlier one."""
    by_subject: dict[bytes, Numbered] = defaultdict(list)
    for number, card in cards.items():
        by_subject[card.subject].append((number, card))
    near = "near_duplicate" not in config.curate.skip
    work = partial(_in_groups, similarity=config.curate.similarity if near else None)
    groups = (group for group in by_subject.values() if len(group) > 1)
    found = map_batches(work, groups, lambda group: 500 * len(group), config.data)
    return {number: reason for part in found for number, reason in part.items()}


def _in_groups(groups: list[Numbered], similarity: float | None) -> dict[int, str]:
    dropped = {}
    for group in groups:
        contents, buckets = set[bytes](), defaultdict[tuple[int, bytes], list[bytes]](list)
        for number, card in sorted(group, key=lambda pair: (pair[1].length, pair[0])):
            starts = range(0, len(card.signature), _BAND_BYTES)
            bands = [buckets[at, card.signature[at : at + _BAND_BYTES]] for at in starts]
            rivals = {signature for bucket in bands for signature in bucket[:_BUCKET]}
            if card.content in contents:
                dropped[number] = "duplicate"
            elif similarity and any(_alike(card.signature, r) >= similarity for r in rivals):
                dropped[number] = "near_duplicate"
            else:
                for bucket in bands:
                    bucket.append(card.signature)
            contents.add(card.content)
    return dropped


def _alike(a: bytes, b: bytes) -> float:
    pairs = zip(memoryview(a).cast("H"), memoryview(b).cast("H"), strict=True)
    return sum(x == y for x, y in pairs) / PERMUTATIONS
