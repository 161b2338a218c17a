# Every single-label method, on a grid that is small enough for one CPU core. docs/results.md has the table.
methods:
  # On frozen image features.
  - zero-shot
  - prototype
  - gda
  - linear-probe
  - rail
  - ranpac
  - proker
  - {method: rapf, name: rapf, tuning: few-shot}  # its own settings need hundreds of steps
  - lada
  - area
  - keepsight-v1
  - keepsight
  # These train prompts.
  - coop
  - l2p
  - dualprompt
  - coda-prompt
  # These train a tower, or parts within it.
  - mg-clip
  - lora
  - moe-adapters
  - dfa-moe
  - arcl
  - finetune
  - lwf
  - ewc
  - replay
  - joint
datasets: [eurosat]
seeds: [0, 1]
shuffle_classes: true
settings:
  preset: starter
  preparation: crop
  precision: bfloat16
  tasks: 2
  shots: 4
  test_shots: 15
  tuning: small
  upstream: [cifar10]
  upstream_budget: 50
scores: [last_accuracy, forgetting, scr]
keep_checkpoints: false
