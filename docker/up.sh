#!/bin/sh
# `make docker-up`: generates the secrets, starts the services and prints the logins.
set -eu
cd "$(dirname "$0")"

if ! docker compose version >/dev/null 2>&1 || ! docker info >/dev/null 2>&1; then
  echo 'error: this needs a running Docker engine and its Compose plugin; `make up` does not' >&2
  exit 1
fi
./secrets.sh .env
docker compose build
docker compose up --detach --wait

# As for Compose, the environment overrides the file.
get_value() { printenv "$1" || sed -n "s/^$1=//p" .env | tail -n 1; }
cat <<END

  Dashboard  http://127.0.0.1:$(get_value TAGCAST_PORT)  (token: $(get_value TAGCAST_TOKEN))
  Airflow    http://127.0.0.1:$(get_value AIRFLOW_PORT)  (user: admin, password: $(get_value AIRFLOW_PASSWORD))
  MLflow     http://127.0.0.1:$(get_value MLFLOW_PORT)  (user: admin, password: $(get_value MLFLOW_PASSWORD))

In $PWD:
  docker compose exec trainer tagcast demo                      # generated posts, or
  docker compose cp posts.csv trainer:/data/workspace/inbox/    # your own
  docker compose down                                           # stops; the data stays
END
