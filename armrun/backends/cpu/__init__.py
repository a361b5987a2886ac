"""The native CPU backend. `backend.py` compiles a program, and `program.py` runs one."""
