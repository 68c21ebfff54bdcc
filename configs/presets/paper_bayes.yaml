# Ma et al.: a Dense-UNet in three planes, then the shape model, whose fitted surface is the result. No sweeps.
# The paper states no widths, spacing or schedule. See docs/method.md.
views: [axial, coronal, sagittal]
coarse: {encoder: dense, decoder: transposed, widths: [16, 24, 32, 48, 64], learning_rate: 0.002}
refiner: {widths: [8, 8]} # never trained or run
recurrent: {sweeps: 0}
shape: {replace_mask: true, starts: 1, anchor: 0.5, projection: 1}
training: {loss: squared_dice, optimizer: adamw, weight_decay: 0, rounds: 0, tuning_share: 0}
