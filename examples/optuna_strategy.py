"""Optuna's TPE as a strategy: tune submit gemm --strategy examples/optuna_strategy.py:Tpe"""

import random

import optuna

import tunefleet

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Tpe(tunefleet.Strategy):
    def __init__(self, space, seed):
        super().__init__(space, seed)
        self.study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        self.random = random.Random(seed)
        self.running = {}
        # Optuna draws a position in each parameter's list of values.
        self.values = {name: sorted(space.values(name), key=lambda v: (isinstance(v, str), v)) for name in space.names}
        self.positions = {
            name: optuna.distributions.IntDistribution(0, len(values) - 1) for name, values in self.values.items()
        }

    def propose(self):
        trial = self.study.ask(self.positions)
        config = {name: self.values[name][position] for name, position in trial.params.items()}
        if self.is_new(config):
            self.running[self.space.key(config)] = trial
            return config
        # Optuna knows neither the constraints nor what has been tried. Walk towards random configs until one will do.
        self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
        while True:
            goal, step = self.space[self.random.randrange(self.space.count)], dict(config)
            for name in self.random.sample(list(goal), len(goal)):
                step[name] = goal[name]
                if self.is_new(step):
                    return step

    def is_new(self, config):
        return config in self.space and self.space.key(config) not in self.taken

    def learn(self, config, status, time_ms):
        value = time_ms or float("inf")
        if trial := self.running.pop(self.space.key(config), None):
            self.study.tell(trial, value)
        else:  # The default config, a stored trial, or the end of a walk.
            params = {name: self.values[name].index(each) for name, each in config.items()}
            self.study.add_trial(optuna.trial.create_trial(params=params, distributions=self.positions, value=value))
