version: 3
entrypoint: python train.py
inputs:
  tokens: ~/corpus/tokens.bin
  base: job://train-1
checkpoints: ckpt
restarts: 3
