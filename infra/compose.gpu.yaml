# Add this to compose.yaml for an NVIDIA GPU. There is one Dask worker, since replicas would all get the same GPU.
services:
  dask-worker:
    command: boxplace worker tcp://scheduler:8786 --resources GPU=1
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["0"], capabilities: [gpu, compute, graphics, utility]}

  # train runs in the flow's own process.
  prefect-worker:
    shm_size: 8gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, graphics, utility]}
