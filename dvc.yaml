# The pipeline. docs/pipeline.md explains it, and tests/test_dependencies.py holds these lists to the code.
# `work/plan` ties the two halves together: its files carry digests of the shards and features that a
# task reads, because DVC cannot take a list of datasets as dependencies.
stages:
  check:
    cmd: python -m stages.check
    deps: [params.yaml, data, pipeline, stages/check.py]
    outs:
      - work/checked.json: {persist: true}  # keeps the stage out of the run cache, so it always prunes

  method:
    cmd: python -m stages.method
    deps: [work/checked.json, gin, src, stages/method.py]
    params: [scenario, method, tuning, bindings]
    outs: [work/checkpoints/task-0, work/view_request.json]

  backbone:
    cmd: python -m stages.backbone
    deps:
      - pipeline/backbones.yaml
      - stages/backbone.py
      - src/keepsight/backbones/fetch.py
      - src/keepsight/backbones/folder.py
      - src/keepsight/backbones/generative/decoding.py
      - src/keepsight/backbones/generative/fetch.py
      - src/keepsight/backbones/loading.py
      - src/keepsight/backbones/names.py
      - src/keepsight/backbones/plain_vit.py
      - src/keepsight/backbones/stitched.py
      - src/keepsight/storage.py
    params: [backbone]
    outs: [work/backbone]

  shard:
    foreach: ${upstream}
    do: &shard
      cmd: python -m stages.shard ${item}
      deps:
        - data/${item}
        - stages/shard.py
        - src/keepsight/data/images.py
        - src/keepsight/data/sharding.py
        - src/keepsight/data/shards.py
        - src/keepsight/data/store.py
        - src/keepsight/storage.py
      outs:
        - work/shards/${item}
  shard_downstream: {foreach: ["${downstream}"], do: *shard}
  shard_appended: {foreach: "${appended}", do: *shard}

  zero_shot:
    foreach: ${upstream}
    do:
      cmd: python -m stages.zero_shot ${item} upstream
      deps: &encoding
        - work/backbone
        - work/shards/${item}
        - stages/features.py
        - stages/zero_shot.py
        - src/keepsight/scenarios/${scenario}/encode.py
        - src/keepsight/scenarios/${scenario}/model.py
        - src/keepsight/scenarios/encoding.py
        - src/keepsight/scaling/splitting.py
        - src/keepsight/backbones/backbone.py
        - src/keepsight/backbones/blocks.py
        - src/keepsight/backbones/device.py
        - src/keepsight/backbones/folder.py
        - src/keepsight/backbones/generative
        - src/keepsight/backbones/loading.py
        - src/keepsight/backbones/plain_vit.py
        - src/keepsight/data/embeddings.py
        - src/keepsight/data/features.py
        - src/keepsight/data/images.py
        - src/keepsight/data/sampling.py
        - src/keepsight/data/shards.py
        - src/keepsight/data/store.py
        - src/keepsight/data/texts.py
        - src/keepsight/learning/inputs.py
        - src/keepsight/storage.py
      params: [scenario, image_size, precision, sample_seed, test_shots, upstream_budget]
      outs:
        - work/zero_shot/${item}
  zero_shot_downstream:
    foreach: ["${downstream}"]
    do: &zero_shot
      cmd: python -m stages.zero_shot ${item} downstream
      deps: *encoding
      params: [scenario, image_size, precision, sample_seed, test_shots, scored_on]
      outs:
        - work/zero_shot/${item}
  zero_shot_appended: {foreach: "${appended}", do: *zero_shot}

  features:
    foreach: ["${downstream}"]
    do: &features
      cmd: python -m stages.features ${item}
      deps: *encoding
      params: [scenario, image_size, precision, sample_seed, shots, scored_on]
      outs:
        - work/features/${item}
  features_appended: {foreach: "${appended}", do: *features}

  views:
    foreach: ["${downstream}"]
    do: &views
      cmd: python -m stages.views ${item}
      deps:
        - work/view_request.json
        - work/backbone
        - work/shards/${item}
        - work/features/${item}
        - stages/views.py
        - src/keepsight/scenarios/${scenario}/model.py
        - src/keepsight/scenarios/viewing.py
        - src/keepsight/scaling/splitting.py
        - src/keepsight/backbones/backbone.py
        - src/keepsight/backbones/blocks.py
        - src/keepsight/backbones/device.py
        - src/keepsight/backbones/folder.py
        - src/keepsight/backbones/generative
        - src/keepsight/backbones/loading.py
        - src/keepsight/backbones/plain_vit.py
        - src/keepsight/data/embeddings.py
        - src/keepsight/data/features.py
        - src/keepsight/data/images.py
        - src/keepsight/data/sampling.py
        - src/keepsight/data/shards.py
        - src/keepsight/data/store.py
        - src/keepsight/data/views.py
        - src/keepsight/learning/augmentation.py
        - src/keepsight/storage.py
      params: [scenario, image_size, precision, sample_seed]
      outs:
        - work/views/${item}
  views_appended: {foreach: "${appended}", do: *views}

  plan:
    cmd: python -m stages.plan
    deps:
      - work/checked.json
      - work/backbone/backbone.json
      - work/shards
      - work/zero_shot
      - work/features
      - work/views
      - stages/plan.py
      - src/keepsight/backbones/folder.py
      - src/keepsight/scenarios
      - src/keepsight/data
      - src/keepsight/storage.py
    params: [scenario, downstream, appended, upstream, tasks, base, classes, order, order_seed]
    outs: [work/plan]

  train:
    foreach: ${tasks}
    do:
      cmd: python -m stages.train ${item.id}
      deps:
        - work/backbone
        - work/checkpoints/task-${item.after}
        - work/plan/train-${item.id}.json
        - stages/train.py
        - src/keepsight/scenarios/${scenario}/train.py
        - src/keepsight/scenarios/${scenario}/model.py
        - src/keepsight/scenarios/plan_files.py
        - src/keepsight/scenarios/reading.py
        - src/keepsight/scaling/splitting.py
        - src/keepsight/learning
        - src/keepsight/backbones
        - src/keepsight/data/embeddings.py
        - src/keepsight/data/features.py
        - src/keepsight/data/images.py
        - src/keepsight/data/shards.py
        - src/keepsight/data/store.py
        - src/keepsight/data/texts.py
        - src/keepsight/data/views.py
        - src/keepsight/storage.py
      params: [scenario, image_size, precision, seed]
      outs:
        - work/checkpoints/task-${item.id}

  evaluate:
    foreach: ${tasks}
    do:
      cmd: python -m stages.evaluate ${item.id}
      deps:
        - work/backbone
        - work/checkpoints/task-${item.id}
        - work/plan/evaluate-${item.id}.json
        - stages/evaluate.py
        - src/keepsight/scenarios/${scenario}
        - src/keepsight/scenarios/classifying.py
        - src/keepsight/scenarios/plan_files.py
        - src/keepsight/scenarios/predictions.py
        - src/keepsight/scenarios/reading.py
        - src/keepsight/scaling/splitting.py
        - src/keepsight/learning
        - src/keepsight/backbones
        - src/keepsight/data/embeddings.py
        - src/keepsight/data/features.py
        - src/keepsight/data/images.py
        - src/keepsight/data/shards.py
        - src/keepsight/data/store.py
        - src/keepsight/data/texts.py
        - src/keepsight/data/views.py
        - src/keepsight/storage.py
      params: [scenario, image_size, precision]
      outs:
        - work/evaluations/task-${item.id}

  similarity:
    cmd: python -m stages.similarity
    deps:
      - work/plan/similarity.json
      - stages/similarity.py
      - src/keepsight/scenarios/plan_files.py
      - src/keepsight/scenarios/similarity.py
      - src/keepsight/metrics/similarity.py
      - src/keepsight/data
      - src/keepsight/storage.py
    params: [distance, beta]
    outs: [results/similarity.json]

  metrics:
    cmd: python -m stages.metrics
    deps:
      - work/backbone/backbone.json
      - work/shards
      - work/plan
      - work/checkpoints
      - work/evaluations
      - results/similarity.json
      - work/zero_shot
      - pipeline/datasets.yaml
      - pipeline/scoring.yaml
      - stages/metrics.py
      - src/keepsight/scenarios
      - src/keepsight/metrics
      - src/keepsight/data
      - src/keepsight/backbones/folder.py
      - src/keepsight/backbones/generative/decoding.py
      - src/keepsight/learning/checkpoint.py
      - src/keepsight/storage.py
    params:
      [scenario, tasks, pool, image_size, precision, shots, test_shots, upstream_budget, sample_seed, scored_on, seed]
    outs: [results/metrics.json, results/details.json, results/plots]
    metrics:
      - results/summary.json: {cache: false}

  report:
    cmd: python -m stages.report
    deps:
      - results/summary.json
      - results/details.json
      - work/checkpoints
      - work/evaluations
      - stages/report.py
      - src/keepsight/scenarios
      - src/keepsight/report
      - src/keepsight/metrics
      - src/keepsight/data
      - src/keepsight/backbones/folder.py
      - src/keepsight/backbones/generative/decoding.py
      - src/keepsight/learning/checkpoint.py
      - src/keepsight/storage.py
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
