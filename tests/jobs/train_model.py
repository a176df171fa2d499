"""Ray Train on two nodes. It pauses after three epochs until $GATE has the file `open`."""

import os
import time
from pathlib import Path

import torch
from ray import train
from ray.train.torch import TorchTrainer, prepare_model


def loop():
    torch.manual_seed(0)
    model = torch.nn.Linear(2000, 2000)  # Too large to be saved unasked.
    shared, inputs = prepare_model(model), torch.randn(8, 2000)
    optimizer = torch.optim.SGD(shared.parameters(), lr=1)
    for epoch in range(6):
        while epoch == 3 and not Path(os.environ["GATE"], "open").exists():
            time.sleep(0.05)
        optimizer.zero_grad()
        loss = shared(inputs).square().mean()
        loss.backward()
        optimizer.step()
        print(f"epoch {epoch} loss={loss.item():.4f}")
        train.report({"loss": loss.item()})
    if train.get_context().get_world_rank() == 0:
        torch.save(model.state_dict(), Path(__file__).with_name("model.pt"))


scaling = train.ScalingConfig(num_workers=2, placement_strategy="STRICT_SPREAD")
TorchTrainer(loop, scaling_config=scaling).fit()
