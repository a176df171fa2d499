version: 2
entrypoint: python train.py {lr} {tag} {layers} {resume}
params:
  lr: 1.0e-05
  tag: '1.10'
  layers:
  - 32
  - 64
  resume: false
outputs:
- model.pt
- plots/*.png
output_volume: /mnt/results
