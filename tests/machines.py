"""Made-up /proc and /sys trees, for ARMRUN_SYSTEM_ROOT."""

# For each cluster: its cores, their capacity, the KiB of their L2 cache, and whether they share it.
BOARDS = {
    "pi4": [(4, 1024, 1024, True)],
    "pi5": [(4, 1024, 512, False)],
    "rk3588": [(4, 414, 128, False), (2, 1024, 512, False), (2, 1002, 512, False)],
    "phone": [(4, 325, 128, False), (3, 828, 512, False), (1, 1024, 1024, False)],
    "server": [(8, None, None, False)],
}


def write_tree(root, clusters, mask=None, files=None):
    """`files` are further ones, by their paths."""
    files, first = dict(files or {}), 0
    for count, capacity, cache_kib, is_shared in clusters:
        for cpu in range(first, first + count):
            own = {"cpu_capacity": capacity} if capacity else {}
            sharers = f"{first}-{first + count - 1}" if is_shared else cpu
            caches = [(1, 64, cpu), (1, 64, cpu), (2, cache_kib, sharers), (3, 3072, "0-7")]
            for at, (level, kib, cpus) in enumerate(caches if cache_kib else []):
                facts = {"level": level, "size": f"{kib}K", "shared_cpu_list": cpus}
                own |= {f"cache/index{at}/{name}": value for name, value in facts.items()}
            files |= {f"sys/devices/system/cpu/cpu{cpu}/{name}": own[name] for name in own}
        first += count
    allowed = f"Cpus_allowed:\tff\nCpus_allowed_list:\t{mask or f'0-{first - 1}'}"
    files["proc/self/status"] = f"Name:\tpython\n{allowed}\nMems_allowed:\t1"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root
