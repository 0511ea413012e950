type: ByEpoch
schedule:
  type: Join
  schedules:
  - type: WarmupStableDecay
    peak_value: 0.0003
    total_steps: 10
    decay_steps: 4
    warmup_steps: 2
    init_value: 0
    end_value: 0
    curve: cosine
  - type: Noam
    d_model: 8
    warmup_steps: 4000
    scale: 1
    offset: 0
    max_value: null
  - type: ExponentialDecay
    peak_value: 1
    decay_steps: 15000000000000.0
    decay_rate: 0.99999
    warmup_steps: 0
    init_value: 0
    staircase: true
    min_value: 0
  boundaries:
  - 10
  - 100000001
steps_per_epoch: 3
