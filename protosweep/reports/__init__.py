"""The facts of `analysis` as sentences, tables, figures and pages."""
