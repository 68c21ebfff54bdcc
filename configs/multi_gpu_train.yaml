# An overlay on train.yaml, for torchrun. Every network trains data-parallel, with the plan's batch on each rank;
# caching and labelling are shared out. RUN must be on a file system that all ranks see. See docs/scaling.md.
distributed: true
