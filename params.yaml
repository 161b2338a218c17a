# What runs. Edit it by hand or with `keepsight use`. How a method is tuned is in gin/.
# class_incremental, multi_label or generation. `keepsight use` sets it from the downstream set.
scenario: class_incremental
backbone: clip-vit-b32
# In pixels; null keeps the backbone's own size.
image_size: 224
# float32, bfloat16, or int8 for a method that leaves the image tower's own weights frozen.
precision: float32
# whole shows the model all of each picture. crop prepares it as the papers do, and cuts out its centre.
preparation: crop
# The values of black and white in images with more than 8 bits, such as [0, 4095]; null lets the first ones fix it.
value_range: null

# The dataset that is learned, and datasets that follow it as one task each.
downstream: fashion-mnist
appended: []
# With update, a known class gets more photos, and photos that the run has already are skipped.
# With apart, each appended dataset keeps its own classes and images, as in MTIL and X-TAIL.
appending: apart
# What you said of appended classes that could be new or known. `keepsight use` writes it.
matches: []
# Corrected labels, and merged, renamed or removed classes, as one task each. `keepsight use` writes them.
edits: []
# Datasets that are used without their classes: photos to learn from, and photos of no class, which teach rejection.
unlabelled: []
strangers: []
# The datasets that measure zero-shot skill.
upstream: [clipart-clothing, clipart-animals, clipart-objects]
# With dfa-cil, the results name the sets of that protocol's pool that were left out.
pool: null

# Training and scored images a class; null takes all.
shots: 16
test_shots: 15
# Scored images per upstream set, in place of test_shots.
upstream_budget: null
# It draws the scored images, and the training images too unless `shots_seed` draws those.
sample_seed: 0
shots_seed: null
# test, or validation while you choose settings.
scored_on: test
# Score the learned classes after every task, or only after the last. Upstream sets are scored after every task.
score_after: every
# Score each appended dataset after the earlier tasks too, as MTIL asks. Every append then repeats those evaluations.
score_ahead: true
# For several labels an image. With own, every photo counts, thresholds are fitted, and the tags can be changed.
# With paper, a task sees only the images of its classes, and a class is predicted above a probability of 0.8.
tagging: paper

# One entry per task; `keepsight use --tasks N` writes the list.
tasks: [{id: 1, after: 0}, {id: 2, after: 1}, {id: 3, after: 2}, {id: 4, after: 3}, {id: 5, after: 4}]
# Further tasks, up to `id`, which all share the stage `changes`. `keepsight use` writes it when `score_ahead` is false.
changes: []
# Classes in the first task; 0 gives equal tasks.
base: 0
# Learn only so many classes: a number, half, or null for all. They are the first ones in `classes_order`.
classes: null
classes_order: label
classes_seed: 1993
# The order of learning: label, shuffled, pcg64, python, or a list of class names or labels.
order: label
order_seed: 1993
# What words the learned classes, for the method and the frozen model: dataset for each dataset's own prompts, a
# template such as 'a photo of a {}.', or method for the prompt in gin/. A list names the methods that keep theirs.
prompts: [dfa-moe]

# gin/<method>.gin, then gin/<tuning>/<method>.gin, then the bindings, such as ['lr_e2 = 1e-3'].
# The tuning is paper, small, few-shot or x-tail, or auto to follow the amount of data. See docs/tuning.md.
method: dfa-moe
tuning: small
bindings: []
# Further bindings by name, which a sweep can set one by one: dvc exp run --queue -S +settings.lr_e2=1e-3,3e-3
settings: {}
seed: 0

# SCR's similarity is exp(-beta * distance). The protocol's distance is nearest; the other is transport.
distance: nearest
beta: 1.0

# How the work is spread. These change only the rounding, and rerun nothing. See docs/performance.md.
# One for each GPU, over all machines.
processes: 1
# The most images or texts in a tower at once, in each process; null takes its whole share of a batch.
micro_batch: null
checkpointing: false
