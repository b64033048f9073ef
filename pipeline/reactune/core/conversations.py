"""Identifies a conversation by all that its user asked, and not by its first words.

*Small talk* is a turn such as "hi" or "Yes, go ahead.", which any conversation may have. It is no
part of an identity, unless the user said nothing else.
"""

from collections.abc import Sequence
from itertools import accumulate

from reactune.core.json_values import fingerprint
from reactune.core.words import normalized, words

_SMALL_TALK = frozenset(
    words(
        """hi hello hey hiya there good morning afternoon evening day bye goodbye yes yeah yep no
        nope not ok okay sure fine great perfect right correct alright please thanks thank you very
        much so a lot go ahead on do it that s is all i m am confirm confirmed agree proceed
        continue sounds cool got help need can could me have question anyone again
        hola buenos buenas días tardes sí gracias vale adelante por favor
        olá oi bom boa dia tarde sim não obrigado obrigada
        bonjour bonsoir salut oui non merci d accord ciao buongiorno grazie
        hallo guten tag morgen ja nein danke bitte привет здравствуйте да нет спасибо хорошо
        你您好嗨哈喽在吗早上晚是的对嗯行可以不用了没有问题谢多感再见请继续确认吧啊呀哦
        こんにちは こんばんは はい いいえ ありがとうございます お願いします
        안녕하세요 네 아니요 감사합니다"""
    )
)
_MAX_SMALL_TALK_CHARS = 60


def question_key(question: str) -> str:
    """Return a key that ignores a question's case, character width, spacing and end punctuation."""
    folded = normalized("NFKC", question).casefold().strip().removeprefix("question:")
    return "".join(folded.split()).rstrip("?!.。")


def is_small_talk(text: str) -> bool:
    """Return whether a user's turn only greets, agrees, declines or thanks."""
    return len(text) <= _MAX_SMALL_TALK_CHARS and _SMALL_TALK.issuperset(words(text))


def conversation_key(user_texts: Sequence[str]) -> str:
    """Return the identity of a conversation. With one question, that is its `question_key`."""
    return _opening_keys(_turn_keys(user_texts))[-1]


def contained_keys(user_texts: Sequence[str]) -> set[str]:
    """Return the keys of the conversations that this one contains, with its own key.

    It contains each of its questions asked alone, and itself up to any of its turns.
    """
    turn_keys = _turn_keys(user_texts)
    return {*turn_keys, *_opening_keys(turn_keys)}


def _turn_keys(user_texts: Sequence[str]) -> list[str]:
    questions = [text for text in user_texts if not is_small_talk(text)]
    return [question_key(text) for text in questions or ["\n".join(user_texts)]]


def _opening_keys(turn_keys: list[str]) -> list[str]:
    """Return the key of the first turn, of the first two turns, and so on."""
    return list(accumulate(turn_keys, lambda opening, turn: fingerprint([opening, turn])))
