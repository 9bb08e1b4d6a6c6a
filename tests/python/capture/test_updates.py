"""A captured update leaves parameters, gradients and optimisers as the function itself would."""

import copy

import pytest
import torch
from torch import optim
from torch.nn import functional

from support.bits import assert_same_bits
from tensorgrove import TensorDict
from tensorgrove.nn import capture

pytestmark = pytest.mark.one_route

CALLS = 12


def mlp(*middle):
    return torch.nn.Sequential(torch.nn.Linear(4, 6), *middle, torch.nn.Linear(6, 3))


def squared_error(network, batch):
    return (network(batch["x"]) - batch["y"]).square().mean()


class Trainer:
    def __init__(self, network=None, optimizer=optim.Adam, loss=squared_error, **settings):
        torch.manual_seed(0)
        self.network = network() if network else mlp(torch.nn.Tanh())
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizer = optimizer(self.network.parameters(), lr=0.01, **settings)
        self.loss = loss

    def update(self, batch):
        loss = self.loss(self.network, batch)
        self.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 0.5)
        self.optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(self.target.parameters(), self.network.parameters(), strict=True):
                slow.lerp_(fast, 0.1)
        return loss

    def state(self):
        gradients = [it.grad for it in self.network.parameters()]
        modules = [dict(it.state_dict()) for it in (self.network, self.target)]
        state = self.optimizer.state_dict()["state"]
        return copy.deepcopy([modules, gradients, state, torch.get_rng_state()])


def history(trainer, update, between, calls):
    states = []
    for call in range(calls):
        between(trainer, call)
        batch = TensorDict(
            x=torch.randn(5, 4), y=torch.randn(5, 3), label=torch.randint(3, (5,)), batch_size=[5]
        )
        result = update(batch)
        states.append([None if result is None else result.detach().clone(), trainer.state()])
    return states


def compared(make=Trainer, update=Trainer.update, between=lambda trainer, call: None, calls=CALLS):
    """Trains eagerly and captured, compares all state after each call, and returns the capture."""
    eager = make()
    expected = history(eager, lambda batch: update(eager, batch), between, calls)
    trainer = make()
    captured = capture(lambda batch: update(trainer, batch))
    assert_same_bits(history(trainer, captured, between, calls), expected)
    return captured


def assert_replayed(captured, times=CALLS - 4):
    assert captured._recordings.replays >= times, captured.why_not_captured()


ADAMS = {
    "plain": (optim.Adam, {}),
    "fused": (optim.Adam, {"fused": True}),
    "foreach": (optim.Adam, {"foreach": True}),
    "decay": (optim.Adam, {"weight_decay": 0.1, "maximize": True, "betas": (0.5, 0.7)}),
    "decoupled": (optim.AdamW, {"amsgrad": True}),
    "decoupled, fused": (optim.AdamW, {"fused": True}),
    "decoupled, foreach": (optim.AdamW, {"foreach": True, "amsgrad": True}),
}


def anneal(trainer, call):
    trainer.optimizer.param_groups[0]["lr"] = 0.01 / (1 + call)


@pytest.mark.parametrize("name", ADAMS)
def test_adam_is_replayed_with_a_new_learning_rate_at_each_call(name):
    kind, settings = ADAMS[name]
    assert_replayed(compared(lambda: Trainer(optimizer=kind, **settings), between=anneal))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(optim.SGD, {"momentum": 0.9}), (optim.SGD, {"fused": True}), (optim.RMSprop, {})],
)
def test_other_optimisers_are_recorded_again_for_a_new_learning_rate(kind, settings):
    captured = compared(
        lambda: Trainer(optimizer=kind, **settings),
        between=lambda trainer, call: anneal(trainer, call // 8),
        calls=16,
    )
    assert_replayed(captured, 9)


def test_an_optimiser_that_computes_in_python_runs_eagerly():
    captured = compared(lambda: Trainer(optimizer=optim.NAdam))
    assert "keeps changing" in captured.why_not_captured()


def first(trainer):
    return trainer.network[0].weight


CHANGES = {
    "betas": lambda it: it.optimizer.param_groups[0].update(betas=(0.5, 0.6)),
    "eps": lambda it: it.optimizer.param_groups[0].update(eps=0.1),
    "decay": lambda it: it.optimizer.param_groups[0].update(weight_decay=0.5),
    "an integer rate": lambda it: it.optimizer.param_groups[0].update(lr=0),
    "a tensor rate": lambda it: it.optimizer.param_groups[0].update(lr=torch.tensor(0.5)),
    "a state dict": lambda it: it.optimizer.load_state_dict(
        copy.deepcopy(it.optimizer.state_dict())
    ),
    "no state": lambda it: it.optimizer.state.clear(),
    "a step count": lambda it: it.optimizer.state[first(it)]["step"].fill_(1000),
    "a frozen parameter": lambda it: first(it).requires_grad_(False),
    "no gradients": lambda it: it.optimizer.zero_grad(),
    "a gradient hook": lambda it: first(it).register_hook(lambda gradient: -gradient),
    "a later hook": lambda it: first(it).register_post_accumulate_grad_hook(
        lambda parameter: parameter.grad.zero_() is None or None
    ),
    "a step hook": lambda it: it.optimizer.register_step_post_hook(
        lambda *_: first(it).data.mul_(0.5)
    ),
    "a new optimiser": lambda it: setattr(it, "optimizer", optim.SGD([first(it)], 0.1)),
}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_seen(name, fused):
    def between(trainer, call):
        if call == 6:
            CHANGES[name](trainer)

    captured = compared(lambda: Trainer(fused=fused), between=between, calls=14)
    if name.endswith("rate") and not fused:
        assert "keeps changing" in captured.why_not_captured()
    else:
        assert_replayed(captured, 4)


def test_slices_of_one_batch_share_a_recording_whatever_their_flags_offsets():
    data = TensorDict(x=torch.randn(160, 4), done=torch.rand(160, 1) < 0.5, batch_size=[160])

    def masked(batch):
        return batch["x"] * ~batch["done"]

    captured = capture(masked)
    for batch in data.split(20):
        assert torch.equal(captured(batch), masked(batch))
    assert_replayed(captured, 4)


def test_code_that_reads_the_learning_rate_itself_is_not_replayed_with_an_old_one():
    def update(trainer, batch):
        return trainer.update(batch) * trainer.optimizer.param_groups[0]["lr"]

    compared(update=update, between=lambda trainer, call: anneal(trainer, call // 6))


def test_a_scheduler_and_two_groups():
    def make():
        trainer = Trainer()
        groups = [
            {"params": trainer.network[at].parameters(), "lr": 0.1 / (1 + at)} for at in (0, 2)
        ]
        trainer.optimizer = optim.AdamW(groups)
        trainer.schedule = optim.lr_scheduler.CosineAnnealingLR(trainer.optimizer, 20)
        return trainer

    assert_replayed(compared(make, between=lambda it, call: call and it.schedule.step()))


def backward(trainer, batch):
    trainer.loss(trainer.network, batch).backward()


def step(trainer, batch):
    trainer.optimizer.step()


def clear(trainer, batch):
    trainer.optimizer.zero_grad()


def zero(trainer, batch):
    trainer.optimizer.zero_grad(set_to_none=False)


@pytest.mark.parametrize(
    "parts",
    [
        (backward, step, clear),
        (zero, backward, step),
        (backward, step),
        (backward, clear, backward, backward, step),
        (clear, backward, step, clear, backward, step),
        (step, clear, backward),
        (backward,),
    ],
    ids=lambda parts: "-".join(part.__name__ for part in parts),
)
def test_gradients_may_be_cleared_kept_or_accumulated(parts):
    def update(trainer, batch):
        for part in parts:
            part(trainer, batch)

    assert_replayed(compared(update=update), CALLS - 6)


@pytest.mark.parametrize("part", [step, clear])
def test_gradients_may_come_from_outside(part):
    def between(trainer, call):
        trainer.optimizer.zero_grad()
        # The first calls find none, and so show nothing of what the function does with one.
        if call > 5:
            backward(trainer, {"x": torch.randn(5, 4), "y": torch.randn(5, 3)})

    assert_replayed(compared(update=part, between=between, calls=16), 6)


def test_gradients_that_were_handed_out_keep_their_values():
    kept = []
    compared(
        between=lambda it, call: call and kept.append((first(it).grad, first(it).grad.clone()))
    )
    assert all(gradient.equal(values) for gradient, values in kept)


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x.cos())
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0]


def in_place(network, batch):
    y = network(batch["x"])
    y[:, :2].mul_(y[:, 1:].detach().clone()).clamp_(-1, 1)
    return y.pow_(2).masked_fill_(batch["y"] > 1, 0).sum()


def over_an_ensemble(network, batch):
    parameters = TensorDict.from_module(network)

    def call(own):
        with own.to_module(network):
            return network(batch["x"])

    return torch.vmap(call)(torch.stack([parameters, parameters * 2])).amin(0).square().mean()


def with_a_penalty(network, batch):
    x = batch["x"].clone().requires_grad_()
    (slope,) = torch.autograd.grad(network(x).sum(), x, create_graph=True)
    return slope.norm(dim=-1).mean()


def sampled(network, batch):
    normal = torch.distributions.Normal(network(batch["x"]), 0.5)
    choice = torch.distributions.Categorical(logits=normal.rsample())
    return (choice.entropy() - choice.log_prob(batch["label"])).mean()


LOSSES = {
    "cross entropy": lambda net, batch: functional.cross_entropy(net(batch["x"]), batch["label"]),
    "huber": lambda net, batch: functional.huber_loss(net(batch["x"]), batch["y"]),
    "picked": lambda net, batch: net(batch["x"])[torch.arange(5), batch["label"]].logsumexp(0),
    "einsum": lambda net, batch: torch.einsum("ij,ik->jk", net(batch["x"]), batch["y"]).std(),
    "cosine": lambda net, batch: functional.cosine_similarity(net(batch["x"]), batch["y"]).mean(),
    "own function": lambda net, batch: Twice.apply(net(batch["x"])).sum(),
    "in place": in_place,
    "vmap": over_an_ensemble,
    "second order": with_a_penalty,
    "distributions": sampled,
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses(name):
    assert_replayed(compared(lambda: Trainer(loss=LOSSES[name])))


class Recurrent(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(6, 6)

    def forward(self, x):
        return self.layer(x)[0]


LAYERS = {
    **dict.fromkeys(["ReLU", "ELU", "GELU", "SiLU", "Sigmoid", "Softplus", "LeakyReLU"], ()),
    **dict.fromkeys(["Mish", "LogSigmoid", "PReLU", "Dropout", "SELU", "ReLU6"], ()),
    **dict.fromkeys(["LayerNorm", "BatchNorm1d", "RMSNorm"], (6,)),
}
NETWORKS = {
    **{name: lambda name=name: mlp(getattr(torch.nn, name)(*LAYERS[name])) for name in LAYERS},
    "ReLU in place": lambda: mlp(torch.nn.ReLU(inplace=True)),
    "SiLU in place": lambda: mlp(torch.nn.SiLU(inplace=True)),
    "GRU": lambda: mlp(Recurrent(torch.nn.GRU)),
    "LSTM": lambda: mlp(Recurrent(torch.nn.LSTM)),
    "convolution": lambda: mlp(
        torch.nn.Unflatten(1, (1, 6)),
        torch.nn.Conv1d(1, 2, 3, padding=1),
        torch.nn.MaxPool1d(2),
        torch.nn.Flatten(),
    ),
    "attention": lambda: mlp(torch.nn.TransformerEncoderLayer(6, 2, 8)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_networks(name):
    assert_replayed(compared(lambda: Trainer(NETWORKS[name])))


def test_a_branch_after_the_step_is_undone_with_the_optimisers_state():
    def update(trainer, batch):
        loss = trainer.update(batch)
        return trainer.update(batch) if batch["x"][0, 0] > 0 else loss

    assert_replayed(compared(update=update, calls=24), 12)


def test_lengths_that_an_operator_reads_by_hand_are_not_replayed():
    def loss(network, batch):
        scores = network(batch["x"]).log_softmax(-1).unsqueeze(1)
        length = batch["label"][:1] + 3
        return functional.ctc_loss(scores, torch.tensor([[1]]), length, torch.tensor([1]))

    assert "without an operator" in compared(lambda: Trainer(loss=loss)).why_not_captured()


def test_a_result_keeps_its_graph_unless_the_call_has_updated_parameters():
    network = mlp()
    captured = capture(lambda x: network(x).sum())
    assert all(captured(torch.randn(2, 4)).grad_fn is not None for _ in range(8))
    assert "updates no parameter" in captured.why_not_captured()


def test_a_graph_from_outside_is_not_replayed():
    network = mlp()
    features = network(torch.randn(2, 4))
    captured = capture(lambda x: (features * x).sum().backward(retain_graph=True))
    for _ in range(8):
        captured(torch.ones(3))
    assert network[1].bias.grad.eq(16).all()
    assert "built outside" in captured.why_not_captured()


def test_anomaly_detection_sees_each_call():
    trainer = Trainer()
    captured = capture(trainer.update)
    history(trainer, captured, lambda *_: None, 6)
    batch = TensorDict(x=torch.full((5, 4), torch.nan), y=torch.zeros(5, 3), batch_size=[5])
    with (
        pytest.warns(UserWarning, match="."),
        torch.autograd.detect_anomaly(),
        pytest.raises(RuntimeError, match="nan values"),
    ):
        captured(batch.set("label", torch.zeros(5, dtype=torch.int64)))
