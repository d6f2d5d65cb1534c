"""What runs in the interpreter under examination. It needs only Python 3.9's standard library.

The modules import nothing from jaxproof or from each other. They gather facts and judge none.
"""
