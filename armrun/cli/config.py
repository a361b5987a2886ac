"""`armrun config`: the flags that build a C program against the installed library."""

import shlex

import click

from armrun import native
from armrun.errors import require


@click.command("config")
@click.option("--cflags", is_flag=True, help="Print the compiler's flags.")
@click.option("--libs", is_flag=True, help="Print the linker's flags, with the library's rpath.")
def command(cflags: bool, libs: bool) -> None:
    """Print the flags that build and run a C program with armrun.h.

    \b
    Example:
      armrun config --cflags --libs
    """
    folder = native.core_path().absolute().parent
    require(any(folder.glob("libarmrun.*")), f"{folder} lacks libarmrun; {native.REBUILD}")
    flags = [f"-I{folder.parent / 'include'}"] * (cflags or not libs)
    flags += [f"-L{folder}", f"-Wl,-rpath,{folder}", "-larmrun"] * (libs or not cflags)
    click.echo(shlex.join(flags))
