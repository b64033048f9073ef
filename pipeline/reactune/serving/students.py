"""Makes a model folder the gateway's student: says which requests it knows, and rewrites them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reactune.agent import escalation
from reactune.config.data import RECORDED
from reactune.config.thresholds import with_calibrated_threshold
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Framing, Step, UserTurn
from reactune.dialects.constraints import constraint
from reactune.dialects.thoughts import message_with_thought
from reactune.prompts.clients import Client, client_of
from reactune.prompts.listed_tools import listed_tools
from reactune.prompts.prompt import Prompt, count_leading_system, find_question_start
from reactune.prompts.recorded import student_request
from reactune.prompts.scratchpads import scratchpad_start
from reactune.serving.verify import require_identity
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.gateway.contracts import PROMPT_CHANGED, ReplyCheck, Student
from reactune_serve.gateway.settings import GatewaySettings
from reactune_serve.model.folder import ModelFolder
from reactune_serve.protocols.replies import Reply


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
        self._trained_without_prompt = agent.prompt == "drop"
        self._thoughts = agent.thoughts or "full"
        self._dialect = agent.speaks or usual_dialect
        prompts = [Prompt.model_validate(prompt.model_dump()) for prompt in agent.prompts]
        # The longest is tried first, because one prompt may be the start of another.
        self._prompts = sorted(prompts, key=lambda prompt: -len(prompt.key()))

    @property
    def call_types(self) -> Sequence[str]:
        """Return the names of the call types that the student knows."""
        return ["agent"]

    def prepare(self, chat: Json) -> "StudentStep | None":
        """Rewrite a client's request as the student saw such requests in training.

        Returns None if the student does not know the request's prompt or tools.
        """
        match = self._match_prompt(chat)
        if not match or "schema" in chat.get("rules", {}).get("response_format", {}):
            return None
        prompt, messages = match
        request = student_request(chat, prompt if self._trained_without_prompt else None)
        if not request:
            return None
        client = client_of(prompt)
        request["messages"] = [
            message_with_thought(message, self._thoughts, client.dialect, client.tools)
            for message in request["messages"]
        ]
        has_grammar = prompt.inputs != "blob"  # There is none for LangChain's structured chat.
        if self._serve.constrain and has_grammar:
            request |= constraint(client.dialect, client.tools, bare_input=client.raw_inputs)
        turns = client.turns(messages)
        second_guesses = 0  # They are only needed where there is a failed call to repeat.
        if escalation.failed_calls(turns) and not self._serve.constrain:
            second_guesses = self._serve.second_guesses
        return StudentStep(
            self.name, request, prompt, client, turns, self._settings, second_guesses
        )

    def explain_refusal(self, chat: Json) -> Json:
        """Return the reason why `prepare` gave None."""
        if "schema" in chat.get("rules", {}).get("response_format", {}):
            return {"reason": "response_format"}
        return {"reason": PROMPT_CHANGED}

    def _match_prompt(self, chat: Json) -> tuple[Prompt, list[Json]] | None:
        """Return the request's prompt and the messages without it, if the student accepts it."""
        for prompt in self._prompts:
            if messages := prompt.strip(chat):
                return prompt, messages
        if self._trained_without_prompt:
            return None
        if self._prompts and not self._settings.any_prompt:
            return None
        prompt = self._infer_prompt(chat)
        if messages := prompt.strip(chat):
            return prompt, messages
        return None

    def _infer_prompt(self, chat: Json) -> Prompt:
        """Work out the prompt and the tools of a request that matches no trained prompt."""
        messages = chat["messages"]
        system_count = count_leading_system(messages)
        head, _ = find_question_start(messages[:system_count], messages[system_count]["content"])
        prompt = Prompt.from_chat(
            chat, Framing(messages=system_count, head=head), dialect=self._dialect
        )
        text = prompt.text()
        prompt.specs = list(listed_tools(text))
        prompt.inputs = "blob" if "action_input" in text else "text"
        return prompt


@dataclass
class StudentStep:
    """Implements `StudentRequest`: holds one rewritten request, and checks the reply to it."""

    model: str
    request: Json
    _prompt: Prompt
    _client: Client
    _turns: list[UserTurn | Step]
    _settings: GatewaySettings
    second_guesses: int

    @property
    def call_type(self) -> str:
        """Return the name of the request's call type."""
        return "agent"

    @cached_property
    def run_key(self) -> str:
        """Return a hash of the prompt and the first question, which all steps of a run share."""
        user_texts = (turn.text for turn in self._turns if isinstance(turn, UserTurn))
        first_text = next(user_texts, "")
        question = first_text[: scratchpad_start(first_text)].strip()
        return fingerprint([self._prompt.key(), question])

    @property
    def early_escalation(self) -> str | None:
        """Return the reason to escalate without asking the student, if there is one."""
        return escalation.reason_before_reply(self._turns, self._settings)

    def check(self, reply: Reply) -> ReplyCheck:
        """Apply the escalation rules to the student's reply."""
        message = escalation.to_client_message(reply, self._client)
        fault = escalation.reason_after_reply(
            reply, self._client, self._prompt, self._turns, self._settings
        )
        stuck = escalation.is_stuck(self._client.parse(message), self._turns)
        return ReplyCheck(message, fault, escalation.confidence(reply.logprobs), stuck)

    def agrees(self, student: Json, teacher: Json) -> bool:
        """Say whether the two messages make the same calls, or give the same answer."""
        student_step = self._client.parse(student)
        teacher_step = self._client.parse(teacher)
        if student_step.malformed:
            return False
        return escalation.comparison_key(student_step) == escalation.comparison_key(teacher_step)
