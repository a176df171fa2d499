"""Trains a tiny model with the named framework, and writes its validation losses to truth.json."""

import json
import os
import sys
from pathlib import Path

os.environ |= {"KERAS_BACKEND": "torch", "HF_HUB_OFFLINE": "1"}

import torch

torch.manual_seed(0)
X = torch.randn(32, 4)
Y = X.sum(1, keepdim=True)
mse = torch.nn.functional.mse_loss


def lightning():
    import lightning
    from lightning.pytorch import loggers

    losses = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            self.log("train_loss", loss := mse(self.layer(batch[0]), batch[1]))
            return loss

        def validation_step(self, batch):
            self.log("val_loss", loss := mse(self.layer(batch[0]), batch[1]))
            losses.append(loss.item())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

    data = torch.utils.data.TensorDataset(X, Y)
    both = [loggers.TensorBoardLogger("."), loggers.CSVLogger("csv")]
    trainer = lightning.Trainer(
        max_epochs=3, log_every_n_steps=2, logger=both, num_sanity_val_steps=0
    )
    trainer.fit(Model(), *(torch.utils.data.DataLoader(data, size) for size in (8, 32)))
    return losses


def transformers():
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": mse(super().forward(x), labels)}

    data = [{"x": x, "labels": y} for x, y in zip(X, Y, strict=True)]
    options = {"eval_strategy": "epoch", "logging_steps": 2, "learning_rate": 0.05}
    arguments = TrainingArguments("out", report_to="tensorboard", save_strategy="no", **options)
    trainer = Trainer(Model(4, 1), arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
    return [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]


def keras():
    import keras

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    logger = keras.callbacks.CSVLogger("training.log")
    fit = model.fit(X, Y, 8, epochs=3, validation_data=(X, Y), callbacks=[logger])
    return fit.history["val_loss"]


def writer():
    from torch.utils.tensorboard import SummaryWriter

    losses = [1 / 3, 1 / 7, 1 / 9]
    with SummaryWriter() as summary:
        for step, loss in enumerate(losses):
            summary.add_scalars("loss", {"train": loss / 2, "val": loss}, step)
            summary.add_scalar("new style", loss + 1, step, new_style=True)
            summary.add_histogram("weights", X, step)
    Path("predictions.csv").write_text("id,label,score\n1,0,0.3\n2,1,0.9\n")
    return losses


Path("truth.json").write_text(json.dumps(globals()[sys.argv[1]]()))
