"""Ray: the cluster, the pool of LLM actors, and Tune as the executor."""
