# The pipeline. docs/pipeline.md explains it.
# work/code/STAGE.json has a digest of every module that the stage imports, and the versions of its libraries.
# A stage can read only the params listed.
# work/plan ties the two halves together: its files carry digests of the shards and features that a
# task reads, because DVC cannot take a list of datasets as dependencies.
# work/origins/STAGE.json is the stage's own record of what it read and wrote. See docs/guarantees.md.
vars: [pipeline/local.yaml]

stages:
  code:
    cmd: python -m stages.code
    deps: [pipeline/keepsight.lock, src, stages]
    outs: [work/code, work/origins/code.json]

  check:
    cmd: python -m stages.check
    deps: [work/code/check.json, params.yaml, data, pipeline]
    outs:
      - work/checked.json: {persist: true}  # keeps the stage out of the run cache, so it always prunes

  method:
    cmd: python -m stages.method
    deps: [work/code/method.json, work/checked.json, pipeline/keepsight.lock, src, gin]
    params: [scenario, method, tuning, prompts, bindings, settings]
    outs: [work/checkpoints/task-0, work/view_request.json, work/origins/method.json]

  backbone:
    cmd: python -m stages.backbone
    deps: [work/code/backbone.json, pipeline/backbones.yaml, "${backbone_files}"]
    params: [backbone]
    outs: [work/backbone, work/origins/backbone.json]

  shard:
    foreach: ${upstream}
    do: &shard
      cmd: python -m stages.shard ${item}
      deps: [work/code/shard.json, "data/${item}"]
      params: [preparation, value_range]
      outs: ["work/shards/${item}", "work/origins/shard-${item}.json"]
  shard_downstream: {foreach: ["${downstream}"], do: *shard}
  # One stage serves all appended datasets. It keeps its output, and works only on those that are new or changed.
  shard_appended:
    cmd: python -m stages.shard_appended
    deps: [work/code/shard_appended.json, work/checked.json, data, "work/shards/${downstream}"]
    params: [downstream, appended]
    outs:
      - work/appended/shards: {persist: true}
      - work/origins/shard_appended.json

  zero_shot:
    foreach: ${upstream}
    do:
      cmd: python -m stages.zero_shot ${item} upstream
      deps: &scoring [work/code/zero_shot.json, work/backbone, "work/shards/${item}"]
      params: [scenario, image_size, precision, preparation, sample_seed, test_shots, upstream_budget]
      outs: ["work/zero_shot/${item}", "work/origins/zero_shot-${item}.json"]
  zero_shot_downstream:
    foreach: ["${downstream}"]
    do:
      cmd: python -m stages.zero_shot ${item} downstream
      deps: *scoring
      params: [scenario, image_size, precision, preparation, sample_seed, shots, test_shots, scored_on]
      outs: ["work/zero_shot/${item}", "work/origins/zero_shot-${item}.json"]

  features:
    foreach: ["${downstream}"]
    do:
      cmd: python -m stages.features ${item}
      deps: [work/code/features.json, work/backbone, "work/shards/${item}"]
      params: [scenario, image_size, precision, preparation, sample_seed, shots_seed, shots, scored_on]
      outs: ["work/features/${item}", "work/origins/features-${item}.json"]

  unlabelled:
    foreach: ${unlabelled}
    do: &photos
      cmd: python -m stages.photos ${item}
      deps: [work/code/photos.json, work/backbone, "data/${item}", "work/shards/${downstream}"]
      params: [scenario, downstream, image_size, precision, preparation]
      outs: ["work/shards/${item}", "work/features/${item}", "work/origins/photos-${item}.json"]
  strangers: {foreach: "${strangers}", do: *photos}

  views:
    foreach: ["${downstream}"]
    do:
      cmd: python -m stages.views ${item}
      deps:
        [work/code/views.json, work/view_request.json, work/backbone, "work/shards/${item}", "work/features/${item}"]
      params: [scenario, image_size, precision, preparation, sample_seed]
      outs: ["work/views/${item}", "work/origins/views-${item}.json"]

  encode_appended:
    cmd: python -m stages.encode_appended
    deps:
      - work/code/encode_appended.json
      - work/view_request.json
      - work/backbone
      - work/shards/${downstream}
      - work/appended/shards
    params:
      [scenario, downstream, appended, appending, image_size, precision, preparation,
       sample_seed, shots_seed, shots, test_shots, scored_on]
    outs:
      - work/appended/encoded: {persist: true}
      - work/origins/encode_appended.json

  plan:
    cmd: python -m stages.plan
    deps:
      - work/code/plan.json
      - work/checked.json
      - work/backbone/backbone.json
      - work/shards
      - work/zero_shot
      - work/features
      - work/views
      - work/appended
    params:
      [scenario, downstream, appended, appending, matches, edits, upstream, unlabelled, strangers, tasks, changes,
       base, classes, classes_order, classes_seed, order, order_seed, score_after, score_ahead, tagging]
    outs: [work/plan, work/origins/plan.json]

  train:
    foreach: ${tasks}
    do:
      cmd: python -m stages.train ${item.id}
      deps:
        [work/code/train.json, work/backbone, "work/checkpoints/task-${item.after}", "work/plan/train-${item.id}.json"]
      params: [scenario, image_size, precision, preparation, seed]
      outs: ["work/checkpoints/task-${item.id}", "work/origins/train-${item.id}.json"]

  evaluate:
    foreach: ${tasks}
    do:
      cmd: python -m stages.evaluate ${item.id}
      deps:
        - work/code/evaluate.json
        - work/backbone
        - work/checkpoints/task-${item.id}
        - work/plan/evaluate-${item.id}.json
      params: [scenario, image_size, precision, preparation]
      outs: ["work/evaluations/task-${item.id}", "work/origins/evaluate-${item.id}.json"]

  # It trains and evaluates the tasks after those of `tasks`, and takes from its last run what still holds.
  changes:
    foreach: ${changes}
    do:
      cmd: python -m stages.changes
      deps: [work/code/changes.json, work/backbone, "work/checkpoints/task-${item.after}", work/plan/changes.json]
      params: [scenario, changes, image_size, precision, preparation, seed]
      outs: [work/checkpoints/changes, work/origins/changes.json]

  similarity:
    cmd: python -m stages.similarity
    deps: [work/code/similarity.json, work/plan/similarity.json]
    params: [distance, beta]
    outs: [results/similarity.json, work/origins/similarity.json]

  metrics:
    cmd: python -m stages.metrics
    deps:
      - work/code/metrics.json
      - work/checked.json
      - work/backbone/backbone.json
      - work/shards
      - work/zero_shot
      - work/plan
      - work/checkpoints
      - work/evaluations
      - results/similarity.json
      - pipeline/datasets.yaml
      - pipeline/scoring.yaml
    params:
      [scenario, downstream, appended, appending, matches, edits, upstream, pool, tasks, changes, image_size, precision,
       shots, test_shots, upstream_budget, sample_seed, shots_seed, scored_on, score_after,
       base, classes, classes_order, classes_seed, order, order_seed, prompts, seed]
    outs:
      - results/metrics.json
      - results/details.json
      - results/plots
      - results/review: {persist: true}  # or DVC would remove a table that was filled in, before the stage can keep it
      - work/origins/metrics.json
    metrics:
      - results/summary.json: {cache: false}

  report:
    cmd: python -m stages.report
    deps:
      [work/code/report.json, results/summary.json, results/details.json,
       work/checkpoints, work/evaluations]
    params: [scenario]
    outs: [results/report.html, results/overview.png, results/summary.txt]

plots:
  - accuracy:
      title: Accuracy, mAP or CIDEr after each task
      x: task
      y:
        results/plots/accuracy.json: [method, frozen]
      y_label: score
  - zero-shot:
      title: Mean change in zero-shot accuracy
      x: task
      y:
        results/plots/zero_shot.json: change
      y_label: points
  - loss:
      title: Training loss, task after task
      x: step
      y:
        results/plots/loss.json: loss
      y_label: loss
