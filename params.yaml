# Every value here is the default. A misspelt key is an error. Keep tokens out of this file.

# How often the models are retrained, in days.
period_days: 7

# What `tagcast crawl` reads (docs/crawling.md). For example:
#   - {name: team, platform: x, accounts: [unicef]}
#   - {name: fedi, platform: mastodon, base_url: "https://mastodon.example", tags: [water]}
sources: []

# X bills for each post. Rechecks, waits and prices have keys here too: see docs/crawling.md.
crawl:
  x_dollars_per_run: 5
  x_dollars_per_month: 25

# When a row is quarantined, and when a batch is held (docs/posts.md).
validation:
  max_text_length: 100000
  bad_rows: 20
  bad_share: 0.2
  flood_posts: 500
  flood_share: 0.05
  tagged_ratio: 0.25
  expected_tagged: 50
  volume_factor: 6

# The newest (post, hashtag) pairs are held out: first for the gate, and before those for tuning.
windows:
  gate_pairs: 3000
  tuning_pairs: 6000
  max_share: 0.15

# AMEN and PM-HRec follow a preset, `tuned` or `paper`, for every key that is null.
amen:
  preset: tuned
  word_width: null
  word_vectors: null
  ngrams: null
  filters: null
  dropout: null
  character_width: null
  spelling_width: null
  tag_width: null
  tag_embeddings: null
  vocabulary: null
  memory: null
  author_posts: null
  shared_posts: null
  cells: null
  cell_width: null
  similarity: null
  written_tags: null
  write_each_tag: null
  write_reposts: null
  bounded_cells: null
  write_gate: null
  out_of_memory_gate: null
  trends: null
  habits: null
  optimiser: null
  learning_rate: null
  learning_rate_decay: null
  negatives: null
  segment_posts: null
  batch_segments: null
  epochs: null
  patience: null
  max_posts: null
  warm_share: null
  device: null
  bf16: null
  seed: null

pmhrec:
  preset: tuned
  k: null
  gamma: null
  window_hours: null
  utility_power: null
  patterns_per_tag: null
  merge_compounds: null
  cover_tail: null
  aggregate: null
  half_life_days: null
  links_per_keyword: null
  smoothing: null
  author_weight: null
  pattern_weight: null
  best_pattern_only: null

fusion:
  pretrained: true
  replay_posts: 30000
  width: 96
  epochs: 3
  learning_rate: 0.003
  wording_bits: 22
  typed_share: 0.2
  warm_share: 0.5
  seed: 0

recent:
  half_life_days: 1.0
  own_half_life_days: 14.0
  own_weight: 0.5

# When a candidate may replace the champion (docs/releases.md). Margins are in Hits@5.
gate:
  margin: 0.01
  min_pairs: 200
  slice_margin: 0.03
  min_slice_pairs: 100
  patience: 4
  new_share: 0.25

releases:
  # Of the MLflow experiment and registered model.
  name: tagcast
  # Runs and releases kept, besides the champion and the previous release.
  keep: 8

# When `tagcast monitor` alerts, asks for a retrain, and rolls back (docs/monitoring.md).
monitoring:
  rollback_risk: 0.005
  rollback_margin: 0.01
  min_pairs: 100
  fall_share: 0.3
  tag_drift: 0.6
  word_drift: 0.13
  stale_hours: 48

# When Airflow runs each DAG (docs/operating.md): an interval (30m, 1h, 7d), a cron expression
# ("0 3 * * 1", in UTC), period or manual.
schedules:
  crawl: 1h
  retrain: period
  monitor: 1h
  retries: 3
  retry_minutes: 2
  crawl_timeout_hours: 2
  task_timeout_hours: 12
