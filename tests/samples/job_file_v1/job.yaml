version: 1
entrypoint: python train.py --api-key ${env:API_KEY} '$${env:LITERAL}'
name: Sample run
working_dir: .
excludes:
- data/
includes:
- data/labels.csv
pip:
- numpy>=1.26
env:
  VERSION: 1.10
  CACHE: no
  LICENCE: ${env:LICENCE}
secrets:
- LICENCE
pip_index_url: https://me:${env:INDEX_PASSWORD}@pip.example.com/simple
num_cpus: 500m
memory: 4Gi
runtime_env:
  config:
    setup_timeout_seconds: 900
