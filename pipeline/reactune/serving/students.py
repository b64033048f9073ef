"""Makes a model folder the gateway's student: says which requests it knows, and rewrites them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reactune.agent import escalation
from reactune.agent.grounding.checking import grounding_for
from reactune.agent.grounding.reader import StudentReader
from reactune.agent.student import grounding_rules, read_call_syntax
from reactune.config.data import RECORDED
from reactune.config.thresholds import with_calibrated_threshold
from reactune.dialects import Dialect
from reactune.dialects.constraints import constraint, rules_constraint
from reactune.dialects.terse import TERSE
from reactune.dialects.thoughts import message_with_thought
from reactune.prompts.clients import Client, client_of
from reactune.prompts.listed_tools import listed_tools
from reactune.prompts.matching import Match, Matcher, Mismatch
from reactune.prompts.prompt import Prompt
from reactune.prompts.samples import infer_framing
from reactune.prompts.student_view import StudentView
from reactune.serving.student_step import StudentStep
from reactune.serving.verify import require_identity
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.gateway.contracts import PROMPT_CHANGED, TEACHERS_CALL_TYPE, Student
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.folder import ModelFolder

_ANY_PROMPT = "any"
"""The call type of a request that a student takes although it was not trained on its prompt."""


@dataclass(frozen=True)
class FolderStudentLoader:
    """Opens model folders as the gateway's students, and checks that the replicas run them."""

    settings: GatewaySettings
    serve: ServeSettings
    usual_dialect: str

    def __call__(
        self, models: Sequence[Path], replicas: Sequence[str], *, must_be_up: bool
    ) -> list[Student]:
        folders = [ModelFolder.open(path) for path in models]
        for folder in folders:
            if folder.manifest.agent.dialect != RECORDED:
                note(
                    f"gateway: {folder.path} knows Reactune's own prompt only. For another agent, "
                    "train on its recording with format.dialect=recorded."
                )
            if self.settings.verify:
                _verify_replicas(folder, replicas, must_be_up=must_be_up)
        return [
            TunedStudent(
                folder,
                with_calibrated_threshold(self.settings, folder),
                self.serve,
                self.usual_dialect,
            )
            for folder in folders
        ]


def _verify_replicas(folder: ModelFolder, replicas: Sequence[str], *, must_be_up: bool) -> None:
    for url in replicas:
        try:
            require_identity(folder, url)
        except InputError as error:
            if must_be_up:
                raise
            # When the gateway starts, the teacher can answer for a replica that is down.
            note(f"gateway: warning: not verified. {error}")


class TunedStudent:
    """Implements `Student` for a model folder. `usual_dialect` applies if the folder names none."""

    def __init__(
        self,
        folder: ModelFolder,
        settings: GatewaySettings,
        serve: ServeSettings,
        usual_dialect: str,
    ) -> None:
        agent = folder.manifest.agent
        self.name = folder.tuned().name
        self._settings = settings
        self._serve = serve
        self._view = StudentView.of_student(agent)
        self._thoughts = agent.thoughts or "full"
        self._dialect = agent.speaks or usual_dialect
        self._call_syntax = read_call_syntax(folder)
        self._grounding = grounding_rules(folder, serve)
        self._takes_any_prompt = not self._view.absorbs and (
            settings.any_prompt or not agent.prompts
        )

    @property
    def call_types(self) -> Sequence[str]:
        """Return the names of the call types that the student knows of, learnt or not."""
        names = [prompt.name for prompt in self._view.call_types.prompts]
        return [*names, _ANY_PROMPT] if self._takes_any_prompt else names

    def prepare(self, chat: Json) -> StudentStep | None:
        """Rewrite a client's request as the student saw such requests in training.

        Returns None unless the request is of a call type that the student has learnt.
        """
        match = self.match(chat)
        if not isinstance(match, Match) or not match.prompt.learnt:
            return None
        client = client_of(match.prompt, chat["tools"])
        dialect = TERSE if match.prompt.terse else client.dialect
        request = self._view.request(chat, match)
        request["messages"] = [
            message_with_thought(message, self._thoughts, dialect, client.tools)
            for message in request["messages"]
        ]
        request |= self._grammar(match.prompt, dialect, client, chat.get("rules", {}))
        turns = client.history(match.messages)
        second_guesses = 0  # They are only needed where there is a failed call to repeat.
        if escalation.failed_calls(turns) and not self._serve.constrain:
            second_guesses = self._serve.second_guesses
        grounding = grounding_for(self._grounding, match, turns)
        reader = StudentReader(client, match.prompt.terse, grounding, self._call_syntax)
        return StudentStep(
            self.name, request, chat, match, reader, turns, self._settings, second_guesses
        )

    def explain_refusal(self, chat: Json) -> Json:
        """Return the `reason` why `prepare` gave None, with `call_type` and `detail` if known."""
        return explain_refusal(self.match(chat))

    def match(self, chat: Json) -> Match | Mismatch:
        """Return the call type of a request, or why it has none that the student knows of."""
        result = self._view.call_types.match(chat)
        if not result and self._takes_any_prompt:
            return Matcher(self._infer_prompt(chat)).match(chat)
        return result

    def _infer_prompt(self, chat: Json) -> Prompt:
        """Work out the prompt and the tools of a request that is of no known call type."""
        prompt = Prompt.from_chat(
            chat, infer_framing(chat), name=_ANY_PROMPT, dialect=self._dialect
        )
        text = prompt.text()
        prompt.specs = list(listed_tools(text))
        prompt.inputs = "blob" if "action_input" in text else "text"
        return prompt

    def _grammar(self, prompt: Prompt, dialect: Dialect, client: Client, rules: Json) -> Json:
        """Return the request fields that enforce the client's rules, or else `serve.constrain`."""
        fields = rules_constraint(
            dialect,
            client.tools,
            rules,
            call_syntax=self._call_syntax,
            thoughts=prompt.thoughts,
        )
        has_grammar = prompt.inputs != "blob"  # There is none for LangChain's structured chat.
        if not fields and self._serve.constrain and has_grammar:
            return constraint(dialect, client.tools, bare_input=client.raw_inputs)
        return fields


def explain_refusal(result: Match | Mismatch) -> Json:
    """Return the escalation record of a request that is of no call type, or of an unlearnt one."""
    if isinstance(result, Match):
        return {"reason": TEACHERS_CALL_TYPE, "call_type": result.prompt.name}
    record: Json = {"reason": PROMPT_CHANGED, "detail": result.detail}
    if result.part == "reply_format":
        record["reason"] = "response_format"
    if result.prompt:
        record["call_type"] = result.prompt.name
    return record
