"""Prompts, parsers, LLM engines and text banks."""
