"""Vision-language models as actor, critic and reference."""
