# The tagcast pipeline. `tagcast run` runs it and then the gate; `dvc repro` runs it alone, and
# never changes production.
vars:
  # The project's .venv serves when no environment with tagcast is active.
  - stage: env PATH="$PATH:.venv/bin" tagcast stage

stages:
  # Writes a fingerprint file for each later stage: a hash of its code and, for the snapshot, the
  # store's revision.
  inputs:
    cmd: ${stage} inputs
    always_changed: true
    outs:
      - build/inputs
  snapshot:
    cmd: ${stage} snapshot
    deps:
      - build/inputs/snapshot.json
    outs:
      - build/snapshot.parquet
  validate:
    cmd: ${stage} validate
    deps:
      - build/inputs/validate.json
      - build/snapshot.parquet
    outs:
      - build/validation.json
  split:
    cmd: ${stage} split
    deps:
      - build/inputs/split.json
      - build/snapshot.parquet
      - build/validation.json
    params:
      - windows
    outs:
      - build/windows/training.parquet
      - build/windows/tuning.parquet
      - build/windows/gate.parquet
  train_amen:
    cmd: ${stage} train_amen
    deps:
      - build/inputs/train_amen.json
      - build/warm_start
      - build/windows/training.parquet
      - build/windows/tuning.parquet
    params:
      - amen
    outs:
      - build/amen
  mine_pmhrec:
    cmd: ${stage} mine_pmhrec
    deps:
      - build/inputs/mine_pmhrec.json
      - build/windows/training.parquet
    params:
      - pmhrec
    outs:
      - build/patterns.parquet
  train_fusion:
    cmd: ${stage} train_fusion
    deps:
      - build/inputs/train_fusion.json
      - build/amen
      - build/patterns.parquet
      - build/windows/training.parquet
      - build/windows/tuning.parquet
    params:
      - period_days
      - amen
      - pmhrec
      - fusion
      - recent
    outs:
      - build/fusion
      - build/weights
  evaluate:
    cmd: ${stage} evaluate
    deps:
      - build/inputs/evaluate.json
      - build/fusion
      - build/weights
      - build/windows/training.parquet
      - build/windows/tuning.parquet
      - build/windows/gate.parquet
    params:
      - period_days
    outs:
      - build/evaluation
    metrics:
      - metrics.json:
          cache: false
  build_memories:
    cmd: ${stage} build_memories
    deps:
      - build/inputs/build_memories.json
      - build/weights
      - build/windows/training.parquet
      - build/windows/tuning.parquet
      - build/windows/gate.parquet
    outs:
      - build/checkpoint

# `dvc exp save` stores a file that git does not track only if it is listed at this level.
metrics:
  - metrics.json

plots:
  - AMEN training:
      y:
        build/amen/curve.json: loss
  - Fusion training:
      y:
        build/fusion/curve.json: loss
  - Hits at k:
      x: k
      y:
        build/evaluation/hits.json: [amen, pmhrec, fusion, recent]
