# tagcast on PostgreSQL, Redis and Airflow's Celery executor (docs/scaling.md).
# `make docker-up` writes the secrets to docker/.env, and starts it.
name: tagcast

x-tagcast-environment: &tagcast-environment
  TAGCAST_WORKSPACE: /data/workspace
  TAGCAST_DATABASE_URL: postgresql+psycopg2://tagcast:${POSTGRES_PASSWORD:?run make docker-up}@postgres:5432/tagcast
  TAGCAST_ARTIFACT_ROOT: ${TAGCAST_ARTIFACT_ROOT:-/data/artifacts}
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_TRACKING_USERNAME: admin
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?run make docker-up}
  MLFLOW_DISABLE_TELEMETRY: "true"
  # For links: the URLs as a browser sees them.
  TAGCAST_SERVER_URL: http://127.0.0.1:${TAGCAST_PORT:-8000}
  TAGCAST_AIRFLOW_URL: http://127.0.0.1:${AIRFLOW_PORT:-8080}
  TAGCAST_MLFLOW_URL: http://127.0.0.1:${MLFLOW_PORT:-5001}
  # Passed through only if they are set.
  TAGCAST_WEBHOOK_URL:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:

x-airflow-environment: &airflow-environment
  <<: *tagcast-environment
  TAGCAST_WORKSPACE_QUEUE: workspace
  AIRFLOW_HOME: /data/airflow
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__DAGS_FOLDER: /opt/tagcast/dags
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow-api:8080/execution/
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run make docker-up}
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /data/airflow/passwords.json
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://tagcast:${POSTGRES_PASSWORD:?}@postgres:5432/airflow
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run make docker-up}@redis:6379/0
  AIRFLOW__API__BASE_URL: http://127.0.0.1:${AIRFLOW_PORT:-8080}
  AIRFLOW__API__INSTANCE_NAME: tagcast
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SESSION_KEY:?run make docker-up}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run make docker-up}
  AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL: "120"
  AIRFLOW__LOGGING__BASE_LOG_FOLDER: /data/logs
  # The delay before a dead worker's task is retried.
  AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: "120"
  AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT: "30"

x-health: &health
  interval: 30s
  timeout: 25s
  retries: 5
  start_period: 120s

x-restart: &restart
  restart: unless-stopped
  logging:
    driver: local

x-tagcast: &tagcast
  <<: *restart
  image: tagcast:local
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-airflow: &airflow
  <<: *tagcast
  environment: *airflow-environment
  volumes:
    - logs:/data/logs
  depends_on: &airflow-dependencies
    init: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *airflow
  environment:
    <<: *airflow-environment
    X_BEARER_TOKEN:
  depends_on:
    <<: *airflow-dependencies
    airflow-api: {condition: service_healthy}
    mlflow: {condition: service_healthy}

services:
  postgres:
    <<: *restart
    image: postgres:15.12-bookworm
    environment:
      POSTGRES_USER: tagcast
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    shm_size: 256mb
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *health
      interval: 5s
      # Over TCP, which opens only when the databases have been created.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tagcast]

  redis:
    <<: *restart
    image: redis:7.2.7-bookworm
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?}", --save, ""]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    healthcheck:
      <<: *health
      interval: 5s
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  init:
    <<: *tagcast
    build:
      context: ..
      dockerfile: docker/Dockerfile
    restart: "no"
    command: [sh, -c, tagcast init && airflow db migrate]
    environment: *airflow-environment
    volumes:
      - workspace:/data/workspace
      - logs:/data/logs
    depends_on:
      postgres: {condition: service_healthy}

  airflow-api:
    <<: *airflow
    command:
      - sh
      - -c
      - >-
        printf '{"admin": "%s"}' "$$AIRFLOW_PASSWORD" > /data/airflow/passwords.json
        && exec airflow api-server --host 0.0.0.0 --port 8080
    environment:
      <<: *airflow-environment
      AIRFLOW_PASSWORD: ${AIRFLOW_PASSWORD:?run make docker-up}
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8080/api/v2/version').raise_for_status()"]

  airflow-scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  # It reads the schedules in the workspace's params.yaml.
  airflow-dags:
    <<: *airflow
    command: [airflow, dag-processor]
    volumes:
      - workspace:/data/workspace
      - logs:/data/logs
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  # Has no workspace, so it can be replicated: `--scale crawler=3`.
  crawler:
    <<: *worker
    command: [airflow, celery, worker, --queues, default, --concurrency, "2", --skip-serve-logs]
    volumes:
      - data-docs:/data/workspace/state/data_docs
      - logs:/data/logs
    healthcheck: &worker-health
      <<: *health
      test: [CMD-SHELL, 'celery --app airflow.providers.celery.executors.celery_executor.app inspect ping --timeout 10 --destination "celery@$$(hostname)"']

  # Owns the workspace, so it has one replica. While it trains, its other slots serve the other DAGs.
  trainer:
    <<: *worker
    command: [airflow, celery, worker, --queues, workspace, --concurrency, "4", --skip-serve-logs]
    volumes:
      - workspace:/data/workspace
      - data-docs:/data/workspace/state/data_docs
      - artifacts:/data/artifacts
      - logs:/data/logs
    healthcheck: *worker-health

  mlflow:
    <<: *tagcast
    command: [python, -m, tagcast.orchestration.mlflow_server, /data/mlflow, --host, 0.0.0.0, --port, "5000"]
    environment:
      <<: *tagcast-environment
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://tagcast:${POSTGRES_PASSWORD:?}@postgres:5432/mlflow
      MLFLOW_DEFAULT_ARTIFACT_ROOT: ${TAGCAST_ARTIFACT_ROOT:-/data/artifacts}/runs
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,127.0.0.1:*,localhost:*
    volumes:
      - artifacts:/data/artifacts:ro
    ports: ["127.0.0.1:${MLFLOW_PORT:-5001}:5000"]
    depends_on:
      init: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:5000/health').raise_for_status()"]

  # Suggestions need only the database and the artifact root. With the workspace too, the
  # dashboard's buttons take the same locks as the trainer.
  server:
    <<: *tagcast
    command: [tagcast, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *tagcast-environment
      TAGCAST_TOKEN: ${TAGCAST_TOKEN:?run make docker-up}
      TAGCAST_ALLOWED_HOSTS:
    volumes:
      - workspace:/data/workspace
      - data-docs:/data/workspace/state/data_docs
      - artifacts:/data/artifacts
    ports: ["127.0.0.1:${TAGCAST_PORT:-8000}:8000"]
    depends_on:
      init: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz').raise_for_status()"]

volumes:
  artifacts:
  data-docs:
  logs:
  postgres:
  workspace:
