"""The environment variable that stands for each of ccache's settings."""

from collections.abc import Mapping

# A switch has two variables: CCACHE_X turns it on, and CCACHE_NOX turns it off.
_SWITCHES = {
    "absolute_paths_in_stderr": "ABSSTDERR",
    "compression": "COMPRESS",
    "debug": "DEBUG",
    "depend_mode": "DEPEND",
    "direct_mode": "DIRECT",
    "disable": "DISABLE",
    "file_clone": "FILECLONE",
    "hard_link": "HARDLINK",
    "hash_dir": "HASHDIR",
    "inode_cache": "INODECACHE",
    "keep_comments_cpp": "COMMENTS",
    "pch_external_checksum": "PCH_EXTSUM",
    "read_only": "READONLY",
    "read_only_direct": "READONLY_DIRECT",
    "recache": "RECACHE",
    "remote_only": "REMOTE_ONLY",
    "reshare": "RESHARE",
    "run_second_cpp": "CPP2",
    "stats": "STATS",
}
# Any other setting's variable is its name in capitals.
_IRREGULAR = {
    "base_dir": "BASEDIR",
    "cache_dir": "DIR",
    "compiler_check": "COMPILERCHECK",
    "compiler_type": "COMPILERTYPE",
    "compression_level": "COMPRESSLEVEL",
    "cpp_extension": "EXTENSION",
    "debug_dir": "DEBUGDIR",
    "debug_level": "DEBUGLEVEL",
    "extra_files_to_hash": "EXTRAFILES",
    "ignore_headers_in_manifest": "IGNOREHEADERS",
    "ignore_options": "IGNOREOPTIONS",
    "log_file": "LOGFILE",
    "max_files": "MAXFILES",
    "max_size": "MAXSIZE",
    "prefix_command": "PREFIX",
    "prefix_command_cpp": "PREFIX_CPP",
    "stats_log": "STATSLOG",
    "temporary_dir": "TEMPDIR",
}


def variables_for(key: str, value: str) -> dict[str, str | None]:
    """The variable that gives the setting this value, and any opposite that has to go."""
    if key not in _SWITCHES and value not in ("true", "false"):
        return {f"CCACHE_{_IRREGULAR.get(key, key.upper())}": value}
    stem = _SWITCHES.get(key, key.upper())
    on, off = f"CCACHE_{stem}", f"CCACHE_NO{stem}"
    return {on: "1", off: None} if value == "true" else {off: "1", on: None}


_REGULAR = ("compiler", "limit_multiple", "msvc_dep_prefix", "namespace", "path", "remote_storage")
VARIABLES = frozenset(
    [f"CCACHE_{no}{stem}" for stem in _SWITCHES.values() for no in ("", "NO")]
    + [f"CCACHE_{stem}" for stem in (*_IRREGULAR.values(), *map(str.upper, _REGULAR))]
    + [
        f"CCACHE_{stem}"
        for stem in ("CC", "CONFIGPATH", "SECONDARY_STORAGE", "SLOPPINESS", "UMASK")
    ]
)


def variables_for_all(settings: Mapping[str, str]) -> dict[str, str | None]:
    return {n: v for each in settings.items() for n, v in variables_for(*each).items()}
