# For a GPU: a refinement network with 3D context, on the grid and window that the planner derives from the data.
coarse: {widths: [32, 64, 96, 160], stem_stride: 2, patch: [96, 112], batch: 96, steps: 10000, empty_share: 0.3}
refiner:
  {encoder: volume, widths: [32, 64, 128, 160], patch: [80, 112], patch_slices: 32, batch: 16, steps: 10000,
   learning_rate: 0.003, empty_share: 0.1}
recurrent: {update_share: 0.8, crop_margin_mm: [7.5, 14, 14]}
training: {weight_decay: 0.08}
