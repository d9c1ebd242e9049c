"""From run records to statistics, tables, figures and pages."""
