"""CGBC: classes scored by a robust mean over concept prompts."""
