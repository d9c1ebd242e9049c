"""Slurm: the script that is submitted, and what a job has been given."""
