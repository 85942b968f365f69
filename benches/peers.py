"""The same work in the tools that a researcher would use otherwise.

Each peer gets its data in memory, with the target's next actions already computed. Compilation and warm-up
are not timed. The libraries are imported late, so that they size their thread pools to the pinned core.
"""

import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

BATCH, HIDDEN, GAMMA, TAU, RATE = 256, 256, 0.99, 5e-3, 3e-4
Timer = Callable[[], float]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def random_dataset(rows: int, width: int) -> list[Any]:
    """Pairs, next pairs and rewards."""
    random = np.random.default_rng(0)
    return [random.standard_normal((rows, columns), np.float32) for columns in (width, width, 1)]


def jax_update(algorithm: str, rows: int, width: int, updates: int = 1000, networks: int = 1) -> Timer:
    """Returns a function that measures the seconds per update of one compiled scan, over several networks by vmap."""
    import jax
    import optax

    # On a GPU, the default would be TF32.
    jax.config.update("jax_default_matmul_precision", "highest")
    optimiser, random = optax.adam(RATE), np.random.default_rng(1)
    shapes = [(width, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, 1)]
    initial = [
        {"w": np.float32(random.uniform(-1, 1, shape) / shape[0] ** 0.5), "b": np.zeros(shape[1], np.float32)}
        for shape in shapes
    ]

    def q(network: Any, x: Any) -> Any:
        for index, layer in enumerate(network):
            x = (jax.nn.relu(x) if index else x) @ layer["w"] + layer["b"]
        return x

    def loss(network: Any, target: Any, pairs: Any, next_pairs: Any, rewards: Any) -> Any:
        y = rewards + GAMMA * q(target if algorithm == "fqe" else network, next_pairs)
        return ((q(network, pairs) - y) ** 2).mean()

    def train(start: Any, dataset: Any, batches: Any) -> Any:
        def step(state: Any, batch: Any) -> Any:
            network, target, moments = state
            gradient = jax.grad(loss)(network, target, *(column[batch] for column in dataset))
            steps, moments = optimiser.update(gradient, moments)
            network = optax.apply_updates(network, steps)
            target = optax.incremental_update(network, target, TAU) if algorithm == "fqe" else target
            return (network, target, moments), None

        return jax.lax.scan(step, (start, start, optimiser.init(start)), batches)[0]

    batches = random.integers(rows, size=(networks, updates, BATCH))
    starts = jax.tree.map(lambda leaf: np.stack([leaf] * networks), initial)
    if networks == 1:
        function, inputs = train, (initial, random_dataset(rows, width), batches[0])
    else:
        function, inputs = jax.vmap(train, (0, None, 0)), (starts, random_dataset(rows, width), batches)
    timer = warm_timer(jax.jit(function), *inputs)
    return lambda: timer() / (updates * networks)


def torch_update(algorithm: str, rows: int, width: int, updates: int = 300, device: str = "cpu") -> Timer:
    """Returns a function that measures the seconds per update of an eager loop with fused Adam."""
    import torch
    from torch.nn import Linear, ReLU, Sequential

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dataset = [torch.from_numpy(column).to(device) for column in random_dataset(rows, width)]
    network, target = (
        Sequential(Linear(width, HIDDEN), ReLU(), Linear(HIDDEN, HIDDEN), ReLU(), Linear(HIDDEN, 1)).to(device)
        for _ in range(2)
    )
    target.requires_grad_(False)
    optimiser = torch.optim.Adam(network.parameters(), RATE, fused=True)

    def train(count: int) -> None:
        for batch in torch.randint(rows, (count, BATCH), device=device):
            pairs, next_pairs, rewards = (column[batch] for column in dataset)
            y = rewards + GAMMA * (target if algorithm == "fqe" else network)(next_pairs)
            optimiser.zero_grad()
            (network(pairs) - y).square().mean().backward()
            optimiser.step()
            if algorithm == "fqe":
                for old, new in zip(target.parameters(), network.parameters(), strict=True):
                    old.lerp_(new.detach(), TAU)
        # Reading a value waits for the device.
        next(network.parameters()).sum().item()

    train(20)
    return lambda: seconds(lambda: train(updates)) / updates


class JaxModel:
    """A learned model of the shape that `dynamics` has at `standard`: three layers of 128 with skip connections, beside
    a linear map. It predicts the next observation and the reward, and the size of its error in each."""

    def __init__(self, obs_width: int, action_width: int) -> None:
        random = np.random.default_rng(2)
        self.obs_width, self.width = obs_width, obs_width + action_width
        sizes = [self.width, 128, 128, 128, 2 * (obs_width + 1)]
        self.layers = [
            (np.float32(random.normal(0, rows**-0.5, (rows, columns))), np.zeros(columns, np.float32))
            for rows, columns in pairwise(sizes)
        ]
        self.linear = np.float32(random.normal(0, 0.1, (self.width, obs_width + 1)))

    @staticmethod
    def outputs(layers: Any, inputs: Any) -> Any:
        import jax

        units: Any = 0
        for weight, bias in layers[:-1]:
            units = inputs = units + jax.nn.silu(inputs @ weight + bias)
        guesses, sizes = jax.numpy.split(units @ layers[-1][0] + layers[-1][1], 2, axis=1)
        return guesses, jax.nn.softplus(sizes) + 3e-3

    def update(self, rows: int, updates: int = 1000) -> Timer:
        import jax
        import optax

        optimiser = optax.adam(RATE)
        pairs, next_pairs, _ = jax.device_put(random_dataset(rows, self.width))
        batches = np.random.default_rng(1).integers(rows, size=(updates, BATCH))

        def loss(layers: Any, inputs: Any, outcomes: Any) -> Any:
            guesses, sizes = self.outputs(layers, inputs)
            return (abs(guesses - outcomes) / sizes + jax.numpy.log(sizes)).mean()

        @jax.jit
        def train(start: Any, inputs: Any, outcomes: Any) -> Any:
            def step(state: Any, batch: Any) -> Any:
                steps, moments = optimiser.update(jax.grad(loss)(state[0], inputs[batch], outcomes[batch]), state[1])
                return (optax.apply_updates(state[0], steps), moments), None

            return jax.lax.scan(step, (start, optimiser.init(start)), batches)[0]

        timer = warm_timer(train, self.layers, pairs, next_pairs[:, : self.obs_width + 1])
        return lambda: timer() / updates

    def rollouts(self, policy_file: Path, episodes: int, steps: int) -> Timer:
        import jax
        import jax.numpy as jnp
        from safetensors.numpy import load_file

        @jax.jit
        def returns(layers: Any, policy: Any, starts: Any) -> Any:
            def step(obs: Any, _: None) -> Any:
                units = obs
                for index in range(len(policy) // 2):
                    units = jax.nn.relu(units) if index else units
                    units = units @ policy[f"layers.{index}.weight"].T + policy[f"layers.{index}.bias"]
                inputs = jnp.hstack([obs, jnp.tanh(units)])
                outcomes = jnp.clip(inputs @ self.linear + self.outputs(layers, inputs)[0], -10, 10)
                return outcomes[:, :-1], outcomes[:, -1]

            return jax.lax.scan(step, starts, length=steps)[1].sum(0)

        return warm_timer(returns, self.layers, load_file(policy_file), random_dataset(episodes, self.obs_width)[0])


def warm_timer(function: Callable[..., Any], *inputs: Any) -> Timer:
    """Returns a function that times a call of a JAX function, which is compiled first."""
    import jax

    arguments = jax.device_put(inputs)
    jax.block_until_ready(function(*arguments))
    return lambda: seconds(lambda: jax.block_until_ready(function(*arguments)))


def stable_baselines_step(task: str, steps: int = 600) -> Timer:
    """Returns a function that measures TD3's seconds per step, at the paper's settings."""
    import torch
    from stable_baselines3 import TD3
    from stable_baselines3.common.noise import NormalActionNoise

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    agent = TD3(
        "MlpPolicy",
        task,
        learning_rate=RATE,
        batch_size=BATCH,
        learning_starts=BATCH,
        action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        policy_kwargs={"net_arch": [HIDDEN, HIDDEN]},
        device="cpu",
    )
    agent.learn(BATCH + 50)
    return lambda: seconds(lambda: agent.learn(steps, reset_num_timesteps=False)) / steps


SNAKEFILE = """
rule all:
    input: expand("table/{{data}}", data=range({datasets}))
rule policy:
    output: touch("policy")
rule data:
    input: "policy"
    output: touch("data/{{data}}")
rule q:
    input: "policy", "data/{{data}}"
    output: touch("q/{{data}}/{{seed}}")
rule scores:
    input: "policy", "data/{{data}}", "q/{{data}}/{{seed}}"
    output: touch("scores/{{data}}/{{seed}}")
rule table:
    input: expand("scores/{{{{data}}}}/{{seed}}", seed=range({seeds}))
    output: touch("table/{{data}}")
"""


def finished_snakemake_project(folder: Path, datasets: int, seeds: int) -> None:
    """The outputs are made here rather than by Snakemake, which spares it reading its own records of them."""
    runs = [f"{data}/{seed}" for data in range(datasets) for seed in range(seeds)]
    stages = {"data": range(datasets), "q": runs, "scores": runs, "table": range(datasets)}
    for name in ["policy", *(f"{stage}/{point}" for stage, points in stages.items() for point in points)]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "Snakefile").write_text(SNAKEFILE.format(datasets=datasets, seeds=seeds))
