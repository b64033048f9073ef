"""A model folder as the gateway's student: which requests it knows, and how it is asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reactune.agent import escalation
from reactune.config.data import RECORDED
from reactune.config.thresholds import calibrated
from reactune.core.json_values import fingerprint
from reactune.core.trajectory import Framing, Step, UserTurn
from reactune.dialects.constraints import constraint
from reactune.dialects.thoughts import message_with_thought
from reactune.prompts.clients import Client, client_of
from reactune.prompts.listed_tools import listed_tools
from reactune.prompts.prompt import Prompt, find_head, leading_system
from reactune.prompts.recorded import student_request
from reactune.prompts.scratchpads import scratchpad_start
from reactune.serving.verify import require_identity
from reactune_serve.base.errors import InputError
from reactune_serve.base.json_values import Json
from reactune_serve.base.progress import note
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.gateway.contracts import ReplyCheck, Student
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
                _verify(folder, replicas, must_be_up=must_be_up)
        return [
            TunedStudent(folder, calibrated(self.settings, folder), self.serve, self.usual_dialect)
            for folder in folders
        ]


def _verify(folder: ModelFolder, replicas: Sequence[str], *, must_be_up: bool) -> None:
    for url in replicas:
        try:
            require_identity(folder, url)
        except InputError as error:
            if must_be_up:  # At the start, the teacher can cover for it.
                raise
            note(f"gateway: warning: not verified. {error}")


class TunedStudent:
    """A `Student` from a model folder. `usual_dialect` applies if the folder names none."""

    def __init__(
        self,
        folder: ModelFolder,
        settings: GatewaySettings,
        serve: ServeSettings,
        usual_dialect: str,
    ) -> None:
        agent = folder.manifest.agent
        self.name = folder.tuned().name
        self._settings, self._serve = settings, serve
        self._absorbed = agent.prompt == "drop"
        self._thoughts = agent.thoughts or "full"
        self._dialect = agent.speaks or usual_dialect
        prompts = (Prompt.model_validate(prompt.model_dump()) for prompt in agent.prompts)
        self._prompts = sorted(prompts, key=lambda prompt: -len(prompt.key()))

    def prepare(self, chat: Json) -> "StudentStep | None":
        known = ((prompt, prompt.strip(chat)) for prompt in self._prompts)
        prompt, messages = next(((p, found) for p, found in known if found), (None, None))
        if not prompt and not self._absorbed and (self._settings.any_prompt or not self._prompts):
            prompt = self._read_prompt(chat)
            messages = prompt.strip(chat)
        request = student_request(chat, prompt if self._absorbed else None)
        if not (prompt and messages and request):
            return None
        client = client_of(prompt)
        request["messages"] = [
            message_with_thought(message, self._thoughts, client.dialect, client.tools)
            for message in request["messages"]
        ]
        if self._serve.constrain and prompt.inputs != "blob":
            request |= constraint(client.dialect, client.tools, bare_input=client.raw_inputs)
        turns, serve = client.turns(messages), self._serve
        may_stick = escalation.failed_calls(turns) and not serve.constrain
        guesses = serve.second_guesses if may_stick else 0
        return StudentStep(self.name, request, prompt, client, turns, self._settings, guesses)

    def _read_prompt(self, chat: Json) -> Prompt:
        messages = chat["messages"]
        count = leading_system(messages)
        head, _ = find_head(messages[:count], messages[count]["content"])
        prompt = Prompt.of(chat, Framing(messages=count, head=head), dialect=self._dialect)
        text = prompt.text()
        prompt.specs = list(listed_tools(text))
        prompt.inputs = "blob" if "action_input" in text else "text"
        return prompt


@dataclass
class StudentStep:
    model: str
    request: Json
    _prompt: Prompt
    _client: Client
    _turns: list[UserTurn | Step]
    _settings: GatewaySettings
    second_guesses: int

    @cached_property
    def run_key(self) -> str:
        question = next((turn.text for turn in self._turns if isinstance(turn, UserTurn)), "")
        return fingerprint([self._prompt.key(), question[: scratchpad_start(question)].strip()])

    @property
    def setback(self) -> str | None:
        return escalation.setback(self._turns, self._settings)

    def check(self, reply: Reply) -> ReplyCheck:
        message = escalation.for_client(reply, self._client)
        fault = escalation.fault(reply, self._client, self._prompt, self._turns, self._settings)
        stuck = escalation.is_stuck(self._client.parse(message), self._turns)
        return ReplyCheck(message, fault, escalation.confidence(reply.logprobs), stuck)

    def agrees(self, student: Json, teacher: Json) -> bool:
        ours, theirs = (self._client.parse(message) for message in (student, teacher))
        return not ours.malformed and escalation.meaning(ours) == escalation.meaning(theirs)
