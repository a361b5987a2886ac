"""Tells the build backend whether armrun depends on LiteRT: only where LiteRT has a wheel.

An environment marker cannot say so. None tells musl from glibc, and `platform_machine` is the
kernel's, which is aarch64 on 32-bit Raspberry Pi OS.
"""

import platform
import sys
import sysconfig

LITERT = "ai-edge-litert; platform_machine in 'x86_64 aarch64 arm64'"


def dynamic_metadata(settings, project):
    is_32_bit = sys.maxsize < 2**32 or "armv" in sysconfig.get_platform()  # of a cross build too
    is_musl = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"
    return {"dependencies": [] if is_32_bit or is_musl else [LITERT]}


def dynamic_wheel(settings):
    return {"dependencies": True}
