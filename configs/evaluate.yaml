# python -m monai.bundle run evaluating --config_file configs/evaluate.yaml --dataset_dir DATASET --output_dir OUT
#
# Segments the dataset's validation list (every labelled case, if it has none) through configs/inference.yaml, and
# scores it, except for patients that the model learned from. With `predictions_dir`, scores those masks instead.
imports:
  - $from pancreaseg.paths import BUNDLE_ROOT
  - $from pancreaseg.bundle_config import run

bundle_root: $str(BUNDLE_ROOT)
model_dir: $@bundle_root + '/models'
dataset_dir: null
predictions_dir: null
labels_dir: null # with predictions_dir, in place of a dataset
images_dir: null # with labels_dir: the scans, to draw the worst cases over
include_ct: false # with dataset_dir: draw the worst cases over the CT
manifest: null # a table that gives each scan's patient
against_dir: null # a second tool's masks, for a paired comparison
output_dir: out/evaluation
label: null # the pancreas's value or name in a multi-organ mask
true_label: null # the same, where the labels use another value than the predictions
until: shape
device: null

evaluator:
  _target_: pancreaseg.evaluation.evaluator.EvaluationWorkflow
  dataset_dir: "@dataset_dir"
  labels_dir: "@labels_dir"
  predictions_dir: "@predictions_dir"
  images_dir: "@images_dir"
  against_dir: "@against_dir"
  manifest: "@manifest"
  include_ct: "@include_ct"
  output_dir: "@output_dir"
  model_dir: "@model_dir"
  device: "@device"
  until: "@until"
  label: "@label"
  true_label: "@true_label"

evaluating: $run('evaluator', 'evaluate.yaml')
run: "%evaluating"
