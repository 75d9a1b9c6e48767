# `boxplace deploy` registers these, and so does `prefect deploy --all`. Parameters are settings: see docs/settings.md.
name: boxplace

# Relative paths in parameters start from here. Without this step they would land in a temporary folder.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $BOXPLACE_WORKDIR }}"

deployments:
  - name: default
    entrypoint: boxplace_flows.prepare.prepare_nuscenes
    work_pool: &pool
      name: boxplace
  - name: default
    entrypoint: boxplace_flows.train.train_model
    work_pool: *pool
  - name: default
    entrypoint: boxplace_flows.benchmarks.nightly_benchmark
    work_pool: *pool
    schedules:
      - cron: "0 2 * * *"
  - name: default
    entrypoint: boxplace_flows.augment.augment_nuscenes
    work_pool: *pool
  - name: default
    entrypoint: boxplace_flows.suite.build_robustness_suite
    work_pool: *pool
  - name: default
    entrypoint: boxplace_flows.layers.make_layered_scenes
    work_pool: *pool
  - name: default
    entrypoint: boxplace_flows.train.train_layer_model
    work_pool: *pool
  - name: default
    entrypoint: boxplace_flows.layers.split_layers
    work_pool: *pool
