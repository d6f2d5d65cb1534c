"""Facts about an environment, then rules, then findings. Start at `examination.py`."""
