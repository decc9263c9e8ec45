import gymnasium


class RefusesMaskedActions(gymnasium.Wrapper):
    def reset(self, **keywords):
        observation, self.info = self.env.reset(**keywords)
        return observation, self.info

    def step(self, action):
        assert self.info["action_mask"][action], f"action {action} is masked"
        *results, self.info = self.env.step(action)
        return *results, self.info
