import numpy as np
import pytest
import torch
from torch import nn

from revue_core.features.training_examples import TrainingExamples
from revue_core.training.layers import build_mlp
from revue_core.training.loop import use_seed
from revue_core.training.settings import ComputeSettings, TrainingSettings
from revue_core.training.staged_training import StagedTrainer

SLOPE = 0.8


class ResidualRegressionLoss(nn.Module):
    """The squared error of a fixed linear model plus a zero-initialised MLP."""

    def __init__(self, inputs, targets):
        super().__init__()
        self.inputs = inputs
        self.targets = targets
        with use_seed(0):
            self.layers = build_mlp([1, 16, 1], dropout=0)
        for weight in self.layers[-1].parameters():
            nn.init.zeros_(weight)

    def forward(self, batch):
        inputs = self.inputs[batch]
        return (SLOPE * inputs + self.layers(inputs) - self.targets[batch]).square()[:, 0]


@pytest.mark.parametrize(("nonlinearity", "should_keep_layers"), [(1, True), (0, False)])
def test_layers_pass_validation_only_if_the_data_is_nonlinear(nonlinearity, should_keep_layers):
    with use_seed(0):
        inputs = torch.randn(3000, 1)
        targets = SLOPE * inputs + nonlinearity * inputs.abs() + 0.3 * torch.randn_like(inputs)
    indices = np.arange(len(inputs))
    examples = TrainingExamples(indices, indices, indices)
    trainer = StagedTrainer("", examples, 256, TrainingSettings(weight_decay=0), ComputeSettings())
    assert trainer.validate_layers(ResidualRegressionLoss(inputs, targets)) == should_keep_layers
