scenario: class_incremental
backbone: in21k-vit-b16
image_size: 224
precision: bfloat16
downstream: my-eurosat
appended: []
upstream: []
pool: null
shots: 12
test_shots: 25
upstream_budget: null
sample_seed: 0
scored_on: test
score_after: every
tasks: [{id: 1, after: 0}, {id: 2, after: 1}, {id: 3, after: 2}, {id: 4, after: 3}, {id: 5, after: 4}]
base: 0
classes: null
order: label
order_seed: 2025
method: arcl
tuning: small
bindings: [mask = False, qkv_lr = 1e-5]
seed: 0
distance: nearest
beta: 1.0
processes: 1
micro_batch: null
checkpointing: false
