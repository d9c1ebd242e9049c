"""The only importer of Ray, Optuna and MLflow."""
