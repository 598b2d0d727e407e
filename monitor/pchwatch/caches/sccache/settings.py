"""Where a server of sccache keeps its results, by its variables and its settings file."""

import contextlib
import os
import re
import tempfile
from collections.abc import Mapping
from typing import Any, NamedTuple

from pchwatch.model.command import Variables
from pchwatch.util.files import read_if_present
from pchwatch.util.masking import store_names

FILE_VARIABLE = "SCCACHE_CONF"
_STAND_IN = "pchwatch-sccache-without-store-"
_DEFAULT_SIZE = "10G"


class _Kind(NamedTuple):
    variables: tuple[str, ...]  # of which any one chooses it, and names it
    keys: tuple[str, ...]  # the same in its table of the file
    scheme: str = ""  # if those give no URL


# In the order in which sccache prefers them.
_KINDS = {
    "s3": _Kind(("BUCKET",), ("bucket",), "s3://"),
    "redis": _Kind(
        ("REDIS_ENDPOINT", "REDIS_CLUSTER_ENDPOINTS", "REDIS"),
        ("endpoint", "cluster_endpoints", "url"),
    ),
    "memcached": _Kind(("MEMCACHED_ENDPOINT", "MEMCACHED"), ("url", "endpoint")),
    "gcs": _Kind(("GCS_BUCKET",), ("bucket",), "gs://"),
    "gha": _Kind(("GHA_VERSION", "GHA_ENABLED"), ("version", "enabled"), "gha://"),
    "azure": _Kind(("AZURE_BLOB_CONTAINER",), ("container",), "azure://"),
    "webdav": _Kind(("WEBDAV_ENDPOINT",), ("endpoint",)),
    "oss": _Kind(("OSS_BUCKET",), ("bucket",), "oss://"),
    "cos": _Kind(("COS_BUCKET",), ("bucket",), "cos://"),
}
_OF_A_STORE = rf"SCCACHE_(?:BUCKET|ENDPOINT|REGION|MULTILEVEL|{'|'.join(_KINDS).upper()})(?:_.*)?"


class Settings(NamedTuple):
    directory: str
    limit_bytes: int | None  # None: it keeps no result there
    store: str  # the remote one, with no credential
    remote_levels: str  # those of a chain that also has the disk
    is_read_only: bool
    base_directories: str


def file_of(variables: Mapping[str, str]) -> str:
    default = f"{_below_home(variables, 'XDG_CONFIG_HOME', '.config')}/sccache/config"
    return variables.get(FILE_VARIABLE, default)


def settings_of(variables: Mapping[str, str]) -> Settings:
    """A server works in the root directory, so a relative path starts there."""
    own = {n.removeprefix("SCCACHE_"): v for n, v in variables.items() if n.startswith("SCCACHE_")}
    file = _read(os.path.join("/", file_of(variables)))
    tables = _table(file, "cache")
    disk = _table(tables, "disk")
    if own.keys() & {"DIR", "CACHE_SIZE", "DIRECT", "LOCAL_RW_MODE"}:
        disk = {}  # any one of these replaces the whole table
    chain = own.get("MULTILEVEL_CHAIN") or _joined(_table(tables, "multilevel").get("chain"), ",")
    levels = [each.strip().lower() for each in chain.split(",") if each.strip()]
    names = {kind: _name_of(kind, own, _table(tables, kind)) for kind in _KINDS}
    kind = next(filter(names.get, levels or _KINDS), "")
    has_disk = not kind or "disk" in levels
    default = f"{_below_home(variables, 'XDG_CACHE_HOME', '.cache')}/sccache"
    mode = own.get(f"{'LOCAL' if has_disk else kind.upper()}_RW_MODE")
    mode = mode or (disk if has_disk else _table(tables, kind)).get("rw_mode")
    size = own.get("CACHE_SIZE") or disk.get("size") or _DEFAULT_SIZE
    return Settings(
        os.path.normpath(os.path.join("/", str(own.get("DIR") or disk.get("dir") or default))),
        _bytes_in(str(size)) if has_disk else None,
        names.get(kind, ""),
        ",".join(each for each in levels if each != "disk") if has_disk and kind else "",
        (mode or ("READ_ONLY" if kind == "gcs" else "")) == "READ_ONLY",
        own.get("BASEDIRS") or _joined(file.get("basedirs"), os.pathsep),
    )


def new_stand_in() -> str:
    """The address of a server that takes the place of one which cannot work."""
    return os.path.join(tempfile.gettempdir(), _STAND_IN + os.urandom(4).hex())


def is_a_stand_in(address: str) -> bool:
    return os.path.basename(address).startswith(_STAND_IN)


def variables_of_a_stand_in(address: str, variables: Mapping[str, str]) -> Variables:
    """It has no remote store, and an empty directory of its own."""
    return {
        **dict.fromkeys(name for name in variables if re.fullmatch(_OF_A_STORE, name)),
        "SCCACHE_SERVER_UDS": address,
        "SCCACHE_DIR": f"{address}.d",
        FILE_VARIABLE: os.devnull,
    }


def _name_of(kind: str, own: Mapping[str, str], table: Mapping[str, Any]) -> str:
    variables, keys, scheme = _KINDS[kind]
    address = next(filter(None, map(own.get, variables)), "")
    prefix = own.get(f"{kind.upper()}_KEY_PREFIX", "") if address else table.get("key_prefix", "")
    address = str(address or next(filter(None, map(table.get, keys)), ""))
    if not address or (kind == "gha" and address.lower() in ("false", "off", "0")):
        return ""
    url = scheme + ("actions" if kind == "gha" else address.partition(",")[0])
    url = url if "://" in url else f"{kind}://{url}"
    name = next(iter(store_names(url)), kind)
    return f"{name.rstrip('/')}/{str(prefix).strip('/')}" if prefix else name


def _read(path: str) -> Mapping[str, Any]:
    """sccache itself says what is wrong with a file."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if os.path.isfile(path) and (data := read_if_present(path)):
            import json
            import tomllib

            found = (json if path.endswith(".json") else tomllib).loads(data.decode("utf-8-sig"))
            return found if isinstance(found, dict) else {}
    return {}


def _table(parent: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return found if isinstance(found := parent.get(name), dict) else {}


def _joined(items: object, separator: str) -> str:
    return separator.join(map(str, items)) if isinstance(items, list) else ""


def _below_home(variables: Mapping[str, str], name: str, default: str) -> str:
    given = variables.get(name, "")
    home = variables.get("HOME") or os.path.expanduser("~")
    return given if os.path.isabs(given) else f"{home}/{default}"


def _bytes_in(size: str) -> int:
    """sccache takes its default for a size that it cannot read."""
    if not (found := re.fullmatch(r"(\d{1,20})([KMGT]?)", size.upper())):
        return _bytes_in(_DEFAULT_SIZE)
    return int(found[1]) << 10 * " KMGT".index(found[2] or " ")
