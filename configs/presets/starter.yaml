# The starter weights: narrow networks that train on a CPU, with synthetic scans, self-training and the click network.
extends: full
spacing_mm: [2.5, 1.4, 1.4]
coarse: {patch: [80, 96], batch: 16, steps: 1800}
refiner: {widths: [16, 40, 80, 112], patch: [64, 96], patch_slices: 24, batch: 3, steps: 2500, learning_rate: 0.005}
training:
  {weight_decay: 0.05, rounds: 1, tuning_share: 0.12, rendered_scans: 160, rendered_share: 0.08,
   model_labelled_share: 0.24, partly_labelled_share: 0.1}
corrector: {widths: [16, 32, 64], spacing_mm: 2, patch: [24, 40, 40], batch: 8, steps: 2850, cases: 70,
  add_logit: -0.15, remove_logit: -0.15, doubt_mm: 200}
