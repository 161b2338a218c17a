scenario: class_incremental
backbone: clip-vit-b32
image_size: null
precision: bfloat16
downstream: my-eurosat
appended: []
upstream: [clipart-clothing, clipart-animals, clipart-objects]
pool: null
shots: 16
test_shots: null
upstream_budget: null
sample_seed: 0
scored_on: test
score_after: every
tasks: [{id: 1, after: 0}, {id: 2, after: 1}, {id: 3, after: 2}, {id: 4, after: 3}, {id: 5, after: 4}]
base: 0
classes: null
order: label
order_seed: 1993
method: keepsight
tuning: small
bindings: []
seed: 0
distance: nearest
beta: 1.0
processes: 1
micro_batch: null
checkpointing: false
