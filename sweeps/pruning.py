"""Optuna's median pruner, in a form that can be sent to the worker that trains."""

from dataclasses import dataclass

import optuna

type Curve = dict[int, float]  # the validation video AUC by epoch

# A search draws this many trials at random, and prunes none until as many are complete.
STARTUP_TRIALS = 5
WARM_UP_EPOCHS = 2


@dataclass(frozen=True)
class MedianRule:
    """Only the parent may use the sweep's study, so this asks the pruner in a small study of its own."""

    completed: list[Curve]

    def __call__(self, curve: Curve) -> bool:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        pruner = optuna.pruners.MedianPruner(STARTUP_TRIALS, WARM_UP_EPOCHS)
        study = optuna.create_study(direction="maximize", pruner=pruner)
        study.add_trials([optuna.trial.create_trial(value=0, intermediate_values=one) for one in self.completed])
        trial = study.ask()
        for epoch, value in curve.items():
            trial.report(value, epoch)
        return trial.should_prune()
