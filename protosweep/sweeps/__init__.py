"""From a spec to finished runs: the plan, its phases, and the executor that runs them. No Ray, Optuna or MLflow."""
