"""Two workers that each draw nested progress bars, while the driver draws its own."""

import time

import ray
from tqdm import tqdm


@ray.remote(num_cpus=0)
def train(rank):
    for epoch in tqdm(range(2), desc="epochs", mininterval=0):
        for step in (bar := tqdm(range(4), desc=f"Epoch {epoch + 1}/2", mininterval=0)):
            bar.set_postfix(loss=1 / (step + 1))
            time.sleep(0.1)
        print(f"rank {rank} finished epoch {epoch + 1}")


ray.init()
pending = [train.remote(rank) for rank in range(2)]
for _ in tqdm(range(2), desc="driver", mininterval=0):
    _, pending = ray.wait(pending)
time.sleep(1)
