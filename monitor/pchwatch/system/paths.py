"""Where the operating system and the toolchain keep their files."""

# Not all of /usr: containers keep their projects in /usr/src, and FreeBSD its users in /usr/home.
_SYSTEM_PREFIXES = (
    *(f"/usr/{under}{name}" for under in ("", "local/") for name in ("include/", "lib/", "lib64/")),
    *("/usr/bin/", "/usr/local/cuda", "/lib/", "/lib64/", "/nix/store/", "/Library/"),
    "/Applications/",
)
_SYSTEM_PARTS = ("/lib/clang/", "/lib/gcc/", "/include/c++/", "/sysroot/", "-gnu/include/")


def is_system(path: str) -> bool:
    return path.startswith(_SYSTEM_PREFIXES) or any(part in path for part in _SYSTEM_PARTS)
