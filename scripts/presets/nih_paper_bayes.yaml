# Ma et al.'s pipeline on a short GPU schedule.
extends: paper_bayes
spacing_mm: [2.5, 1.4, 1.4]
coarse: {batch: 16, steps: 3000}
