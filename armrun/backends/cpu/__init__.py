"""The native CPU backend. `codegen.py` compiles a program, and `program.py` runs one."""
