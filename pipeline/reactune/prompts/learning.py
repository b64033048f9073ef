"""Learns an application's call types from the prompts of its requests.

Samples are grouped by their layout, their tools, their fixed text, and any template around the
user's words. Each group becomes one call type.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from reactune.core.json_values import dump, fingerprint
from reactune.prompts.alignment import fixed_pieces
from reactune.prompts.grouping import group_texts
from reactune.prompts.naming import name_call_types
from reactune.prompts.prompt import Prompt
from reactune.prompts.samples import Sample
from reactune.prompts.slots import describe_slot
from reactune.prompts.template_learning import TemplateLearner
from reactune.prompts.templates import Template, placeholder
from reactune.prompts.units import count_words
from reactune_serve.base.json_values import Json
from reactune_serve.model.manifest import Slot

MAX_CALL_TYPES = 64
"""Only so many of the commonest call types are kept."""

_MAX_TOOL_VERSIONS = 8
"""A student is told a tool's name only, so it cannot follow a schema that keeps changing."""
_MAX_POOLS = 32
"""With more pools, the tools are chosen for each request, and do not tell agents apart."""
_MIN_FIXED_WORDS = 2
_MAX_NAME_WORDS = 6
_MIN_TURNS = 3
_MIN_TURN_SHARE = 0.1
# People start their own messages alike too, so a template in a user's turn must look like a
# program's: long, or of several lines, unless the request has nothing else to go by.
_MIN_TURN_WORDS = 20
_MIN_WORDS_IN_LINES = 5
_MIN_WORDS_ALONE = 4


def learn_call_types(samples: Iterable[Sample]) -> list[Prompt]:
    """Return the call types of samples that come in the order of the log, the commonest first."""
    by_layout: defaultdict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_layout[_layout_key(sample.prompt)].append(sample)
    groups = [
        group
        for same_layout in by_layout.values()
        for same_tools in _group_by_tools(same_layout)
        for same_prompt in _group_by_prompt(same_tools)
        for group in _group_by_turn(same_prompt)
    ]
    groups.sort(key=lambda group: -sum(sample.steps for sample in group[0]))
    prompts = [_learn_one(*group) for group in groups[:MAX_CALL_TYPES]]
    name_call_types(prompts)
    for prompt in prompts[1:]:
        prompt.tag = prompt.name
    return prompts


def _layout_key(prompt: Prompt) -> str:
    """Return a hash of all that must be equal within a call type."""
    opening = [message | {"content": ""} for message in prompt.messages]
    closing = [message | {"content": ""} for message in prompt.closing]
    flags = [bool(prompt.head), bool(prompt.tools)]
    return fingerprint([opening, closing, flags, prompt.tail, prompt.reply_format])


def _group_by_tools(samples: list[Sample]) -> list[list[Sample]]:
    """Part the agents that have no tool in common, though a framework gives them one prompt."""
    offers = [frozenset(sample.tool_names) for sample in samples]
    if not samples[0].prompt.tools:
        # Tools that a prompt lists would become a long slot, so one shared tool must not join them.
        in_all = frozenset.intersection(*offers)
        offers = [names - in_all for names in offers]
    pools: list[set[str]] = []
    for names in set(filter(None, offers)):
        overlapping = [pool for pool in pools if pool & names]
        pools = [pool for pool in pools if not pool & names] + [set(names).union(*overlapping)]
    if not 1 < len(pools) <= _MAX_POOLS:
        return [samples]
    pool_of = {name: number for number, pool in enumerate(pools) for name in pool}
    groups: defaultdict[int | None, list[Sample]] = defaultdict(list)
    for sample, names in zip(samples, offers, strict=True):
        groups[next(map(pool_of.get, names), None)].append(sample)
    return list(groups.values())


def _group_by_prompt(samples: list[Sample]) -> Iterator[list[Sample]]:
    texts = ["\n".join(sample.prompt.texts()).strip() for sample in samples]
    for members in group_texts(texts):
        by_text = defaultdict(list)
        for index in members:
            by_text[texts[index]].append(samples[index])
        shares_text = count_words(" ".join(fixed_pieces(list(by_text)))) >= _MIN_FIXED_WORDS
        if shares_text or samples[0].prompt.tools or len(by_text) > MAX_CALL_TYPES:
            yield [samples[index] for index in members]
        else:  # As one call type, they would have a slot that takes any prompt at all.
            yield from by_text.values()


def _group_by_turn(samples: list[Sample]) -> Iterator[tuple[list[Sample], bool]]:
    """Yield the samples of each call type, and whether their user turns share a template."""
    enough = max(_MIN_TURNS, _MIN_TURN_SHARE * len(samples))
    plain: list[int] = []
    # A user's words recur too, when a title and a router are both given them.
    for members in group_texts([sample.first_turn for sample in samples], math.ceil(enough)):
        group = [samples[index] for index in members]
        if len(group) >= enough and _share_a_turn_template(group):
            yield group, True
        else:
            plain += members
    # A few odd turns make no call type. It would take a turn whose template was edited.
    if len(plain) >= min(enough, len(samples)):
        yield [samples[index] for index in sorted(plain)], False


def _share_a_turn_template(samples: list[Sample]) -> bool:
    turns = list(dict.fromkeys(sample.first_turn for sample in samples))
    if len(turns) < _MIN_TURNS:
        return False
    fixed_text = " ".join(fixed_pieces(turns))
    prompt = samples[0].prompt
    needed = _MIN_TURN_WORDS
    if not (prompt.messages or prompt.tools):
        needed = _MIN_WORDS_ALONE
    elif "\n" in fixed_text:
        needed = _MIN_WORDS_IN_LINES
    return count_words(fixed_text) >= needed


def _learn_one(samples: list[Sample], has_turn: bool) -> Prompt:
    prompts = [sample.prompt for sample in samples]
    learner = TemplateLearner()

    def learn_messages(messages_by_sample: Iterable[list[Json]]) -> list[Json]:
        return [
            versions[0] | {"content": learner.learn([message["content"] for message in versions])}
            for versions in zip(*messages_by_sample, strict=True)
        ]

    learnt = prompts[0].model_copy()
    learnt.messages = learn_messages(prompt.messages for prompt in prompts)
    learnt.head = learner.learn([prompt.head for prompt in prompts], open_end=True)
    if has_turn:
        learnt.turn = learner.learn([sample.first_turn for sample in samples])
    learnt.closing = learn_messages(prompt.closing for prompt in prompts)
    all_text = "".join(learnt.texts())
    learnt.slots = {
        name: slot for name, slot in learner.slots.items() if placeholder(name) in all_text
    }
    for name in Template.parse(learnt.turn, learnt.slots).names:
        slot = learnt.slots[name]
        if slot.kind == "value" and (slot.max_words or math.inf) > _MAX_NAME_WORDS:
            learnt.slots[name] = Slot(kind="text")  # It holds the user's own words.
    learnt.later_system = any(prompt.later_system for prompt in prompts)
    if reminders := [text for sample in samples for text in dict.fromkeys(sample.reminders)]:
        learnt.reminders = describe_slot(reminders)
    learnt.thoughts = any(prompt.thoughts for prompt in prompts)
    _learn_tools(learnt, prompts)
    return learnt


def _learn_tools(learnt: Prompt, prompts: list[Prompt]) -> None:
    """Set the pool of tools, and the way in which the replies call them."""
    versions: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for prompt in prompts:
        offered = {tool["function"]["name"]: dump(tool) for tool in prompt.tools}
        for name, definition in offered.items():
            versions[name][definition] += 1
    learnt.tools = [
        json.loads(definition)
        for counts in versions.values()
        for definition, _ in counts.most_common(_MAX_TOOL_VERSIONS)
    ]
    learnt.optional_tools = sorted(
        name for name, counts in versions.items() if counts.total() < len(prompts)
    )

    # Each run may show only some of the tools, and not the style of their inputs.
    specs = {spec.name: spec for prompt in reversed(prompts) for spec in prompt.specs}
    names = dict.fromkeys(spec.name for prompt in prompts for spec in prompt.specs)
    learnt.specs = [specs[name] for name in names]
    learnt.dialect = Counter(prompt.dialect for prompt in prompts).most_common(1)[0][0]
    styles = (prompt.inputs for prompt in prompts if prompt.inputs != "object")
    learnt.inputs = next(styles, "object")
