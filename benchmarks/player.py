"""A call of `run.player()` beside Stable-Baselines3's `predict`, on networks of the same size.

    python benchmarks/player.py PEERS_PYTHON [ROUNDS]

PEERS_PYTHON is the Python of a virtualenv with stable-baselines3. Each library has a process of its
own, and the two take turns. The player also normalises the observation, and `predict` does not.
"""

import statistics
import subprocess
import sys

import gymnasium

from common import duration, print_row, seconds_per_call, start_table

CASES = {
    "ppo": ("CartPole-v1", [64, 64]),
    "dqn": ("CartPole-v1", [128, 128]),
    "sac": ("Pendulum-v1", [256, 256]),
}


def ours(agent, env, layers):
    import tfa_bridge

    settings = {"layers": layers, "eval_every": 0}
    return tfa_bridge.train(env, agent, steps=64, settings=settings, progress=False).player()


def theirs(agent, env, layers):
    import stable_baselines3
    import torch

    torch.set_num_threads(1)  # its faster setting for networks this small
    build = getattr(stable_baselines3, agent.upper())
    model = build("MlpPolicy", env, policy_kwargs={"net_arch": layers}, device="cpu")
    return lambda observation: model.predict(observation, deterministic=True)


def serve(make):
    """Times the agent that each line of stdin names."""
    acts = {agent: make(agent, *case) for agent, case in CASES.items()}
    for agent in map(str.strip, sys.stdin):
        act, observation = acts[agent], gymnasium.make(CASES[agent][0]).reset(seed=0)[0]
        print(*seconds_per_call(lambda f=act, x=observation: f(x), rounds=3), flush=True)


def ask(process, agent):
    print(agent, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main(peer, rounds=15):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, __file__, "ours"], **pipes) as first,
        subprocess.Popen([peer, __file__, "theirs"], **pipes) as second,
    ):
        ask(first, "ppo"), ask(second, "ppo")  # both have started up
        start_table("One action", "Player", "Stable-Baselines3", "Speed")
        for agent, (env, layers) in CASES.items():
            pairs = [(ask(first, agent), ask(second, agent)) for _ in range(int(rounds))]
            times = map(statistics.median, zip(*pairs, strict=True))
            ratio = statistics.median(other / mine for mine, other in pairs)
            print_row(f"{agent}, {env}, {layers}", *map(duration, times), f"{ratio:.3g}x")


if __name__ == "__main__":
    if side := {"ours": ours, "theirs": theirs}.get(sys.argv[1]):
        serve(side)
    else:
        main(*sys.argv[1:])
