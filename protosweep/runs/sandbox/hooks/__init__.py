"""This folder leads a script's PYTHONPATH, so it holds nothing else that the script could import by mistake."""
