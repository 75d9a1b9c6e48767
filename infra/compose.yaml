# See docs/deploying.md. Its variables go in infra/.env.
name: boxplace

x-boxplace: &boxplace
  image: boxplace
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-clients: &clients
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: &login boxplace:${PREFECT_PASSWORD:?choose one}
  MLFLOW_TRACKING_URI: http://mlflow:5000
  BOXPLACE_WORKDIR: &workdir ${BOXPLACE_WORKDIR:?the absolute path of a folder for results}

x-working: &working
  <<: *boxplace
  environment:
    <<: *clients
    # Passed on where they are set.
    BOXPLACE_DATAROOT:
    BOXPLACE_MODEL:
    OMP_NUM_THREADS:
    HF_TOKEN:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_ENDPOINT_URL:
  # The paths are the host's, so that a store's source and an export's links hold there too.
  volumes:
    - type: bind
      source: &data ${BOXPLACE_DATA:?the absolute path of a folder with datasets}
      target: *data
      read_only: true
      bind: {create_host_path: false}
    - type: bind
      source: *workdir
      target: *workdir
      bind: {create_host_path: false}
    - cache:/home/boxplace/.cache

x-patience: &patience
  interval: 10s
  start_period: 3m

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: &database-password ${POSTGRES_PASSWORD:?choose one}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host, postgres, --username, prefect]

  prefect:
    <<: *boxplace
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect@postgres:5432/prefect
      PGPASSWORD: *database-password
      PREFECT_SERVER_API_AUTH_STRING: *login
      # By default any web page may call it.
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:${PREFECT_PORT:-4200}
      PREFECT_SERVER_UI_API_URL: /api
      # By default it writes into its own package, which belongs to root.
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/boxplace/ui
    ports: ["127.0.0.1:${PREFECT_PORT:-4200}:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, curl, --fail, --silent, "http://prefect:4200/api/health"]

  mlflow:
    <<: *boxplace
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1
      --allowed-hosts mlflow:5000,127.0.0.1:*,localhost:*
      --backend-store-uri sqlite:////home/boxplace/mlflow/mlflow.db
      --artifacts-destination /home/boxplace/mlflow/artifacts
    environment:
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: ["mlflow:/home/boxplace/mlflow"]
    ports: ["127.0.0.1:${MLFLOW_PORT:-5000}:5000"]
    healthcheck:
      <<: *patience
      test: [CMD, curl, --fail, --silent, "http://mlflow:5000/health"]

  # It runs any code that it is sent, so its port is not published.
  scheduler:
    <<: *boxplace
    command: dask scheduler --host 0.0.0.0 --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0

  dask-worker:
    <<: *working
    command: boxplace worker tcp://scheduler:8786
    deploy:
      replicas: ${DASK_WORKERS:-2}
    depends_on: [scheduler]

  deploy:
    <<: *boxplace
    command: boxplace deploy --scheduler tcp://scheduler:8786
    environment: *clients
    restart: "no"
    depends_on:
      prefect: {condition: service_healthy}

  prefect-worker:
    <<: *working
    command: prefect worker start --pool boxplace --limit 1
    depends_on:
      deploy: {condition: service_completed_successfully}
      mlflow: {condition: service_healthy}
      dask-worker: {condition: service_started}

volumes:
  cache:
  mlflow:
  postgres:
