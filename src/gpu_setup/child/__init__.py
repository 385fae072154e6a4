"""Scripts that run in the target Python: 3.8 and later, with the standard library and what they examine."""

import os


def script(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), f"{name}.py")
