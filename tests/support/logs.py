"""Logging an env's episodes, with Minari's columns."""

import tree
from gymnasium.vector.utils import concatenate, create_empty_array


def columns(space, values):
    return concatenate(space, values, create_empty_array(space, len(values)))


def logged(env, act, episodes, seed=0):
    """`act` takes the observation and the info. The first reset is seeded, as a bridge's is."""
    found = []
    for number in range(episodes):
        observation, info = env.reset(seed=None if number else seed)
        seen, infos, steps = [observation], [info], []
        while not (steps and any(steps[-1][2:])):
            observation, *result, info = env.step(action := act(observation, info))
            steps.append((action, *result))
            seen.append(observation), infos.append(info)
        actions, rewards, terminations, truncations = map(list, zip(*steps, strict=True))
        masks = [info["action_mask"] for info in infos if "action_mask" in info]
        found.append(
            {
                "observations": columns(env.observation_space, seen),
                "actions": columns(env.action_space, actions),
                **{"rewards": rewards, "terminations": terminations, "truncations": truncations},
                "infos": {"action_mask": masks} if masks else {},
            }
        )
    return found


def actions_of(episodes):
    for episode in episodes:
        for step in range(len(episode["rewards"])):
            leaves = tree.flatten(episode["actions"])
            yield tree.unflatten_as(episode["actions"], [leaf[step] for leaf in leaves])
