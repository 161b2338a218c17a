# ECA and its rivals, on three topics of Flickr8k. docs/results.md has the table.
methods: [zero-shot, finetune, ewc, coda-prompt, eca]
datasets: [flickr8k]
seeds: [0]
settings:
  preset: starter-captions
  preparation: crop
  precision: bfloat16
  shots: 8
  test_shots: 8
  tuning: small
scores: [cider, bleu4, bwt]
keep_checkpoints: false
