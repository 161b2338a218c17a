# The multi-label methods on the first eight classes of PASCAL VOC. docs/results.md has the table.
methods: [zero-shot, finetune, l2p, dualprompt, declip]
datasets: [voc2007]
seeds: [0, 1, 2]
settings:
  preset: starter-multilabel
  preparation: crop
  precision: bfloat16
  classes: 8
  tasks: 2
  shots: 6
  test_shots: 8
  tuning: small
  upstream: []
scores: [last_map, cf1, forgetting]
keep_checkpoints: false
