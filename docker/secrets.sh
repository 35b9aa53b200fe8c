#!/bin/sh
# Adds the missing secrets and ports to an env file that only its owner can read. Existing values
# are retained, because the database was created with that password.
set -eu
file=$1
umask 077
touch "$file"
chmod 600 "$file"
[ -z "$(tail -c 1 "$file")" ] || echo >>"$file"

set_default() { grep -q "^$1=." "$file" || echo "$1=$2" >>"$file"; }
generate_hex() { od -An -v -N "$1" -tx1 /dev/urandom | tr -d ' \n'; }

set_default TAGCAST_PORT 8000
set_default AIRFLOW_PORT 8080
set_default MLFLOW_PORT 5001
set_default TAGCAST_TOKEN "$(generate_hex 24)"
set_default AIRFLOW_PASSWORD "$(generate_hex 10)"
set_default AIRFLOW_FERNET_KEY "$(head -c 32 /dev/urandom | base64 | tr '+/' '-_')"
set_default AIRFLOW_JWT_SECRET "$(generate_hex 64)"
set_default AIRFLOW_SESSION_KEY "$(generate_hex 32)"
set_default MLFLOW_PASSWORD "$(generate_hex 10)"
set_default POSTGRES_PASSWORD "$(generate_hex 24)"
set_default REDIS_PASSWORD "$(generate_hex 24)"
