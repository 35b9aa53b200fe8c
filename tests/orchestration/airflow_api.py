"""A client of a real Airflow's REST API."""

from urllib.parse import quote

import httpx

from tests.orchestration.processes import wait_until


class AirflowClient:
    def __init__(self, url, password):
        # Without keep-alive, no request races the server's closing of an idle connection.
        limits = httpx.Limits(max_keepalive_connections=0)
        self._client = httpx.Client(base_url=url, trust_env=False, timeout=120, limits=limits)
        login = self._client.post("/auth/token", json={"username": "admin", "password": password})
        token = login.raise_for_status().json()["access_token"]
        self._client.headers["Authorization"] = f"Bearer {token}"

    def send_request(self, method, path, body=None, expected_status=200):
        response = self._client.request(method, f"/api/v2/{path}", json=body)
        assert response.status_code == expected_status, response.text
        return response.json()

    def get_json(self, path):
        return self.send_request("GET", path)

    def pause_dag(self, dag_id):
        self.send_request("PATCH", f"dags/{dag_id}", {"is_paused": True})

    def submit_form(self, dag_id, form, expected_status=200):
        body = {"logical_date": None, "conf": form}
        return self.send_request("POST", f"dags/{dag_id}/dagRuns", body, expected_status)

    def trigger_dag(self, dag_id, **form):
        return DagRun(self, dag_id, self.submit_form(dag_id, form)["dag_run_id"])

    def wait_for_run(self, dag_id, id_prefix):
        """Return a run that Airflow starts by itself."""

        def find_run_id():
            runs = self.get_json(f"dags/{dag_id}/dagRuns")["dag_runs"]
            run_ids = (run["dag_run_id"] for run in runs)
            return next((run_id for run_id in run_ids if run_id.startswith(id_prefix)), None)

        return DagRun(self, dag_id, wait_until(find_run_id, f"the run {id_prefix} of {dag_id}"))


class DagRun:
    def __init__(self, client, dag_id, run_id):
        self._client, self._path = client, f"dags/{dag_id}/dagRuns/{quote(run_id)}"

    def wait_for_state(self, expected="success"):
        def get_final_state():
            state = self._client.get_json(self._path)["state"]
            return state if state in ("success", "failed") else None

        state, task_states = wait_until(get_final_state, self._path), self.get_states()
        failed = [name for name in task_states if task_states[name] == "failed"]
        assert state == expected, "\n".join([str(task_states), *map(self.read_log, failed)])
        return self

    def get_tasks(self):
        """Return the task instances by task id, and a mapped one by its source's name."""
        tasks = self._client.get_json(f"{self._path}/taskInstances")["task_instances"]
        return {
            task["rendered_map_index"] if task["map_index"] >= 0 else task["task_id"]: task
            for task in tasks
        }

    def get_states(self):
        return {name: task["state"] for name, task in self.get_tasks().items()}

    def read_log(self, name):
        task = self.get_tasks()[name]
        path = f"{task['task_id']}/logs/{task['try_number']}?map_index={task['map_index']}"
        lines = self._client.get_json(f"{self._path}/taskInstances/{path}")["content"]
        return "\n".join(f"{line['event']} {line.get('error_detail', '')}" for line in lines)

    def read_visible_log(self, name):
        """Return the part of the log that Airflow's UI does not collapse."""
        return self.read_log(name).partition("::group::Post Execute")[0]

    def get_links(self, name):
        return self._client.get_json(f"{self._path}/taskInstances/{name}/links")["extra_links"]
