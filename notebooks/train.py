"""Trains a small neural network to tell two spirals apart. It needs only Python."""

import argparse
import math
import os
import random
import sys

HIDDEN = 32


def spirals(count, rng):
    for index in range(count):
        label, radius = index % 2, rng.uniform(0.1, 1)
        angle = 5 * radius + label * math.pi + rng.gauss(0, 0.35)
        yield (3 * radius * math.cos(angle), 3 * radius * math.sin(angle), 1.0), label


class Network:
    def __init__(self, rng):
        self.hidden = [[rng.gauss(0, 1) for _ in range(3)] for _ in range(HIDDEN)]
        self.output = [0.0] * HIDDEN

    def predict(self, point):
        units = [math.tanh(dot(weights, point)) for weights in self.hidden]
        return units, 1 / (1 + math.exp(-dot(self.output, units)))

    def learn(self, point, label, rate):
        units, chance = self.predict(point)
        step = rate * (chance - label)
        for index, unit in enumerate(units):
            slope = step * self.output[index] * (1 - unit * unit)
            self.output[index] -= step * unit
            self.hidden[index] = [
                w - slope * x for w, x in zip(self.hidden[index], point, strict=True)
            ]
        return -math.log(chance if label else 1 - chance)


def dot(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=int(os.environ.get("EPOCHS", "12")))
    parser.add_argument("--lr", type=float, default=0.0005)
    options = parser.parse_args()

    rng = random.Random(0)
    training, held_out = list(spirals(10_000, rng)), list(spirals(1000, rng))
    network = Network(rng)
    for epoch in range(1, options.epochs + 1):
        loss = 0.0
        for seen, (point, label) in enumerate(training, start=1):
            loss += network.learn(point, label, options.lr)
            if seen % 500 == 0:
                bar = "█" * (seen // 500)
                sys.stdout.write(f"\rEpoch {epoch:2}/{options.epochs} |{bar:20}|")
        right = sum(round(network.predict(point)[1]) == label for point, label in held_out)
        print(f" loss={loss / len(training):.4f} accuracy={right / len(held_out):.3f}")
    print("\033[32mTraining finished.\033[0m")


if __name__ == "__main__":
    main()
