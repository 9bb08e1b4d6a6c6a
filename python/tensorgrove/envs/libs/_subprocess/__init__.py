"""The code that runs beside a simulator, in this process or in a child interpreter.

A child has Python 3.8 or later, NumPy 1 or 2 and the simulator. So nothing in this package imports
the rest of tensorgrove, and only a driver whose simulator needs torch imports that.
"""
