"""Finds runs that repeat another run, exactly or nearly.

Only runs with the same subject are compared. So two tasks that differ in an entity, such as a
company's name, both stay however much text they share.
"""

from collections import defaultdict
from functools import partial

from reactune.config.data import CurateSettings, DataSettings
from reactune.curation.signatures import RunSignature, Signatures, minhash_similarity
from reactune.parallel import map_batches

_SameSubject = list[tuple[int, RunSignature]]
"""The numbers and signatures of the runs about one subject."""

_BAND_BYTES = 8
"""A MinHash is cut into bands of this size. Two runs are compared only if one band is equal."""
_MAX_COMPARED_PER_BAND = 8
"""This keeps the work linear where many runs are almost alike."""
_SIGNATURE_BYTES = 500
"""The rough size of one signature, used to size the batches."""


def find_duplicates(
    signatures: Signatures, settings: CurateSettings, data_settings: DataSettings
) -> dict[int, str]:
    """Return the reason to drop each run that repeats a shorter or an earlier one, by number."""
    by_subject: dict[bytes, _SameSubject] = defaultdict(list)
    for number, signature in signatures.items():
        by_subject[signature.subject_hash].append((number, signature))
    subjects = (runs for runs in by_subject.values() if len(runs) > 1)

    min_similarity = None if "near_duplicate" in settings.skip else settings.similarity
    find_in_batch = partial(_find_in_batch, min_similarity=min_similarity)
    reasons: dict[int, str] = {}
    for batch_reasons in map_batches(find_in_batch, subjects, _size, data_settings):
        reasons |= batch_reasons
    return reasons


def _size(runs: _SameSubject) -> int:
    return _SIGNATURE_BYTES * len(runs)


def _find_in_batch(subjects: list[_SameSubject], min_similarity: float | None) -> dict[int, str]:
    reasons: dict[int, str] = {}
    for runs in subjects:
        reasons |= _find_in_subject(runs, min_similarity)
    return reasons


def _find_in_subject(runs: _SameSubject, min_similarity: float | None) -> dict[int, str]:
    """Find the duplicates among runs of one subject. With None, find only the exact ones."""
    reasons: dict[int, str] = {}
    content_hashes: set[bytes] = set()
    kept_by_band: dict[tuple[int, bytes], list[bytes]] = defaultdict(list)
    shortest_first = sorted(runs, key=lambda run: (run[1].length, run[0]))
    for number, signature in shortest_first:
        if signature.content_hash in content_hashes:
            reasons[number] = "duplicate"
            continue
        content_hashes.add(signature.content_hash)
        if min_similarity is None:
            continue
        minhash = signature.minhash
        buckets = [kept_by_band[band] for band in _bands(minhash)]
        candidates = {other for bucket in buckets for other in bucket[:_MAX_COMPARED_PER_BAND]}
        if any(minhash_similarity(minhash, other) >= min_similarity for other in candidates):
            reasons[number] = "near_duplicate"
        else:
            for bucket in buckets:
                bucket.append(minhash)
    return reasons


def _bands(minhash: bytes) -> list[tuple[int, bytes]]:
    """Return the position and the bytes of each band."""
    starts = range(0, len(minhash), _BAND_BYTES)
    return [(start, minhash[start : start + _BAND_BYTES]) for start in starts]
