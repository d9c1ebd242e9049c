"""Records in, facts out: σ tables, verdicts and standings."""
