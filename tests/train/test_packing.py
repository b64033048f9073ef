"""Packed training must give the loss and the gradients of separate rows."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode

from reactune_train import attention
from reactune_train.attention import enable_sharing
from reactune_train.lora import add_adapter
from reactune_train.packing import Collator
from reactune_train.settings import TrainSettings
from reactune_train.trainer import pack_loss
from tiny import random_model

PROMPT = list(range(10, 40))


def row(*sequences):
    """Each sequence is (context, reply) pairs. Reply tokens get uneven weights."""
    tokens = [[t for part in sequence for t in part] for sequence in sequences]
    weights = [
        [(1 + t % 3 / 2) * (i % 2) for i, part in enumerate(sequence) for t in part]
        for sequence in sequences
    ]
    return {"tokens": tokens, "weights": weights}


ROWS = [
    row([[*PROMPT, 50], [60, 61, 62], [70], [63, 64]]),
    row([[*PROMPT, 50], [60, 61, 65], [71, 72], [66]]),  # Branches inside a reply.
    row([[*PROMPT, 50], [67, 68]]),  # Branches at a reply's first token.
    row([[*PROMPT, 50], [60, 61, 62]]),  # Ends inside another run.
    row([[*PROMPT, 50], [67, 68]]),  # Repeats another run.
    row([[*PROMPT, 51], [80, 81]], [[*PROMPT, 51, 81, 73], [82]]),  # Rewrites its history.
    row([[5, 6], [7, 8]]),  # Shares nothing.
]


def separate_loss(model, rows):
    total = 0
    for item in rows:
        for tokens, weights in zip(item["tokens"], item["weights"], strict=True):
            ids = torch.tensor([tokens], device=model.device)
            logits = model(input_ids=ids).logits[0, :-1].float()
            losses = torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="none")
            total += (losses * torch.tensor(weights[1:], device=model.device)).sum()
    return total


def packed_loss(model, rows, collator):
    def moved(pack):
        return {k: v.to(model.device) if torch.is_tensor(v) else v for k, v in pack.items()}

    return sum(pack_loss(model, moved(pack)) for pack in collator(rows)["packs"])


def assert_same_training(kind, collator, device="cpu", checkpointing=False, **options):
    """Against PEFT's own layers and the model's own attention."""
    config = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", init_lora_weights=False)
    stock = get_peft_model(random_model(kind, **options), config).to(device)
    ours = random_model(kind, **options).to(device)
    if collator.share_prefixes:
        assert enable_sharing(ours, 40) is None
    ours = add_adapter(ours, TrainSettings())
    ours.load_state_dict(stock.state_dict())
    if checkpointing:
        ours.gradient_checkpointing_enable()
        ours.train()
    expected, actual = separate_loss(stock, ROWS), packed_loss(ours, ROWS, collator)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)
    (expected + actual).backward()
    wanted = {name: p.grad for name, p in stock.named_parameters() if p.requires_grad}
    got = {name: p.grad for name, p in ours.named_parameters() if p.requires_grad}
    assert all(gradient.abs().max() > 0 for gradient in wanted.values())
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "mistral", "phi3", "gemma3_text"])
def test_loss_and_gradients_equal_separate_rows(kind):
    assert_same_training(kind, Collator(4096))


@pytest.mark.parametrize("collator", [Collator(40), Collator(1), Collator(4096, False)])
def test_the_budget_changes_nothing(collator):
    assert len(collator(ROWS)["packs"]) > 1
    assert_same_training("llama", collator)


def test_with_gradient_checkpointing():
    assert_same_training("llama", Collator(4096), checkpointing=True)


def test_the_gpu_kernel_gives_the_same_loss_on_the_cpu(monkeypatch):
    monkeypatch.setattr(attention, "attend_by_keys", attention.attend_in_blocks)
    model = random_model()
    with torch.no_grad():  # FlexAttention has no backward pass on a CPU.
        expected = separate_loss(model, ROWS)
        assert enable_sharing(model, 40) is None
        actual = packed_loss(model, ROWS, Collator(4096))
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)


def test_a_gpu_with_no_compiler_still_shares_prefixes(monkeypatch, capsys):
    def fail(*_):
        raise attention.TorchDynamoException

    monkeypatch.setattr(attention, "attend_by_keys", fail)
    assert_same_training("llama", Collator(4096))
    assert "does not compile" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("checkpointing", [False, True])
def test_on_a_gpu(checkpointing):
    assert_same_training("qwen3", Collator(4096), "cuda", checkpointing)


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        ("mistral", {"sliding_window": 8}, "window of 8"),
        ("gemma2", {}, "caps its attention"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "conv layers"),
        (
            "qwen3_5_text",
            {"layer_types": ["linear_attention", "full_attention"]},
            "linear_attention",
        ),
    ],
)
def test_a_model_that_cannot_share_gets_plain_rows(kind, options, reason):
    assert reason in enable_sharing(random_model(kind, **options), 40)
    assert_same_training(kind, Collator(4096, False), **options)


def test_the_probe_catches_mixing_that_the_config_does_not_show():
    model = random_model()
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, out: out + out.roll(1, dims=1))
    assert "probe" in enable_sharing(model, 40)
    assert model.config._attn_implementation == "sdpa"


@given(st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=7), min_size=1, max_size=8))
def test_each_prefix_is_one_node_that_sees_exactly_its_ancestors(sequences):
    rows = [{"tokens": sequences, "weights": [[1.0] * len(tokens) for tokens in sequences]}]
    (pack,) = Collator(4096)(rows)["packs"]
    ids = pack["input_ids"][0].tolist()
    visible = [
        tuple(
            ids[key]
            for branch in pack["branches"]
            for key in range(branch.start, branch.end)
            if key <= query < branch.subtree_end
        )
        for query in range(len(ids))
    ]
    assert sorted(visible) == sorted({tuple(s[:n]) for s in sequences for n in range(1, len(s))})
    assert pack["position_ids"][0].tolist() == [len(prefix) - 1 for prefix in visible]
    assert pack["target_weights"].sum() == sum(len(tokens) - 1 for tokens in sequences)


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for output in result if isinstance(result, tuple) else [result]:
            if torch.is_tensor(output):
                self.elements = max(self.elements, output.numel())
        return result


def test_16k_tokens_build_no_mask_and_no_idle_logits():
    rng = random.Random(0)
    prompt = rng.choices(range(384), k=4000)
    rows = [row([[*prompt, i, *rng.choices(range(384), k=770)], [1, 2, 3, 4]]) for i in range(16)]
    (pack,) = Collator(20000)(rows)["packs"]
    model = random_model()
    assert enable_sharing(model, 5000) is None
    with LargestTensor() as largest:
        pack_loss(add_adapter(model, TrainSettings()), pack).backward()
    assert pack["input_ids"].numel() > 16000
    assert largest.elements == pack["input_ids"].numel() * model.config.intermediate_size
