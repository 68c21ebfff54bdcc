# PBR-UNet as Li et al. describe it, without their use of the true mask at inference. See docs/method.md.
# The paper states no widths and no spacing. Its steps are 300 and 240 epochs of about 5,000 slices.
window_hu: [-100, 200]
coarse_factor: 1
coarse:
  {widths: [16, 32, 64, 128, 256], decoder: transposed, patch: [192, 240], batch: 10, steps: 150000, learning_rate: 1.0e-5}
refiner:
  {widths: [16, 32, 64, 128, 256], decoder: transposed, stem_stride: 1, patch: [192, 240], batch: 1, steps: 1200000,
   learning_rate: 1.0e-5}
recurrent: {sweeps: 5, order: sequential}
shape: {enabled: false}
training:
  {loss: dice, schedule: plateau, optimizer: adamw, weight_decay: 0, guidance: exact,
   rounds: 0, tuning_share: 0}
