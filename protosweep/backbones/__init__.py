"""open_clip and transformers models behind one interface."""
