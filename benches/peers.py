"""The same work in the tools that a researcher would use otherwise.

Each peer gets its data in memory, with the target's next actions already computed. Compilation and warm-up
are not timed. The libraries are imported late, so that they size their thread pools to the pinned core.
"""

import subprocess
import sys
import time
from collections.abc import Callable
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
    arguments = jax.device_put(inputs)
    compiled = jax.jit(function).lower(*arguments).compile()
    return lambda: seconds(lambda: jax.block_until_ready(compiled(*arguments))) / (updates * networks)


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


def snakemake_noop(folder: Path, datasets: int, seeds: int) -> Timer:
    """Returns a function that times a run with nothing to do.

    The outputs are made here rather than by Snakemake, which spares it reading its own records of them.
    """
    runs = [f"{data}/{seed}" for data in range(datasets) for seed in range(seeds)]
    stages = {"data": range(datasets), "q": runs, "scores": runs, "table": range(datasets)}
    for name in ["policy", *(f"{stage}/{point}" for stage, points in stages.items() for point in points)]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "Snakefile").write_text(SNAKEFILE.format(datasets=datasets, seeds=seeds))

    def run() -> None:
        command = [sys.executable, "-m", "snakemake", "--cores", "2"]
        finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        assert "Nothing to be done" in finished.stdout + finished.stderr

    return lambda: seconds(run)
