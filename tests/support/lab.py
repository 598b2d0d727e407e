"""Real CMake trees whose precompiled header is in a known state.

Each scenario proves its own ground truth with the compiler (the build fails, or the program prints
the wrong number) and raises if the fault did not reproduce. The llvm scenarios need Debian's
clang-22, llvm-22 and llvm-22-dev.
"""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

# The two include_file_* values only spare us a one-second wait after each edit.
SLOPPINESS = "pch_defines,time_macros,include_file_mtime,include_file_ctime"
NO_TIMESTAMP = '"SHELL:-Xclang -fno-pch-timestamp"'
LLVM_INCLUDE = Path("/usr/include/llvm-22")

SMALL_PROJECT = """\
cmake_minimum_required(VERSION 3.20)
project(sample CXX)
set(inc "${CMAKE_BINARY_DIR}/include/Calls.inc")
add_custom_command(OUTPUT "${inc}" DEPENDS Calls.td VERBATIM
  COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_SOURCE_DIR}/Calls.td" "${inc}")
add_custom_target(gen DEPENDS "${inc}")
add_executable(app main.cpp)
add_dependencies(app gen)
target_include_directories(app PRIVATE "${CMAKE_BINARY_DIR}/include")
target_precompile_headers(app PRIVATE pch.h)
target_compile_options(app PRIVATE %s)
"""

LLVM_PROJECT = """\
cmake_minimum_required(VERSION 3.20)
project(codegen CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_PCH_PROLOGUE "")
set(inc "${CMAKE_BINARY_DIR}/include/llvm/IR/RuntimeLibcalls.inc")
file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/include/llvm/IR")
add_custom_command(OUTPUT "${inc}" DEPENDS RuntimeLibcalls.td VERBATIM
  COMMAND llvm-tblgen-22 -gen-runtime-libcalls -I /usr/include/llvm-22
          "${CMAKE_SOURCE_DIR}/RuntimeLibcalls.td" -o "${inc}" --write-if-changed)
add_custom_target(gen DEPENDS "${inc}")
include_directories("${CMAKE_BINARY_DIR}/include" /usr/include/llvm-22 /usr/include/llvm-c-22)
foreach(n RANGE 1 %d)
  add_library(CodeGen${n} OBJECT main.cpp)
  add_dependencies(CodeGen${n} gen)
  target_compile_definitions(CodeGen${n} PRIVATE LIBRARY=${n})
  target_compile_options(CodeGen${n} PRIVATE -fno-rtti -w %s)
  target_precompile_headers(CodeGen${n} PRIVATE pch.h)
endforeach()
"""


def header(table: int = 1, limit: str = "LOW") -> str:
    """A TableGen-style header. Neither argument changes what the PCH preprocesses to."""
    return (
        "#ifdef GET_ENUM\nenum { LOW = 10, TOP = 20 };\n#endif\n"
        f"#ifdef GET_TABLE\nint table = {table};\n#endif\n"
        f"#define LIMIT {limit}\n#define OFFSET 0\n"
    )


def require(condition: bool, what: str) -> None:
    if not condition:
        raise RuntimeError(f"did not reproduce: {what}")


@dataclass
class Tree:
    """One source directory, one build directory and one private ccache."""

    root: Path
    cxx: str = "clang++"
    ccache: str | None = "ccache"
    generator: str = "Ninja"
    settings: tuple[str, ...] = ()  # more NAME=VALUE words for ccache's environment
    flags: str | None = None  # compile options; by default, no timestamps for clang
    log: str = ""
    options: tuple[str, ...] = ()  # more words for CMake
    cmake: str = "cmake"
    is_compiler_forced: bool = True  # so that CMake does not spend most of a test on trial compiles

    @property
    def src(self) -> Path:
        return self.root / "src"

    @property
    def out(self) -> Path:
        return self.root / "build"

    @property
    def inc(self) -> Path:
        return next((self.out / "include").rglob("*.inc"))

    @property
    def pch(self) -> Path:
        (only,) = self.pchs
        return only

    @property
    def pchs(self) -> list[Path]:
        return sorted(self.out.rglob("cmake_pch.hxx.[gp]ch"))

    def create(self, flags: str | None = None) -> "Tree":
        flags = self.flags if flags is None else flags
        if flags is None:
            flags = NO_TIMESTAMP if "clang" in self.cxx else ""
        self.write("CMakeLists.txt", SMALL_PROJECT % flags)
        self.write("Calls.td", header())
        self.write("pch.h", '#include <cstdio>\n#define GET_ENUM\n#include "Calls.inc"\n')
        self.write("main.cpp", 'int main() { std::printf("%d", LIMIT + OFFSET); }\n')
        return self.configure()

    def write(self, name: str, text: str) -> None:
        self.src.mkdir(parents=True, exist_ok=True)
        (self.src / name).write_text(text)

    def configure(self) -> "Tree":
        """Start from an empty build directory, as a clean builder does."""
        shutil.rmtree(self.out, ignore_errors=True)
        command = [self.cmake, "-S", self.src, "-B", self.out, "-G", self.generator]
        command.append(f"-DCMAKE_CXX_COMPILER={self.cxx}")
        command += ["-DCMAKE_CXX_COMPILER_FORCED=ON"] * self.is_compiler_forced
        if self.ccache:
            settings = f"CCACHE_DIR={self.root / 'ccache'};CCACHE_SLOPPINESS={SLOPPINESS}"
            launcher = ";".join(["env", settings, *self.settings, self.ccache])
            command.append(f"-DCMAKE_CXX_COMPILER_LAUNCHER={launcher}")
        subprocess.run([*command, *self.options], check=True, capture_output=True)
        return self

    def build(self, target: str = "all") -> bool:
        command = [self.cmake, "--build", self.out, "--target", target, "-j", "2"]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.log = done.stdout
        return done.returncode == 0

    def edit_source(self) -> None:
        """Make main.cpp miss the cache, as any real commit to it would."""
        text = (self.src / "main.cpp").read_text()
        self.write("main.cpp", f"{text}int unused{len(text)}() {{ return 0; }}\n")

    def commit(self, text: str, name: str = "Calls.td") -> bool:
        """Change the generator's input and the source, then build from clean."""
        self.write(name, text)
        self.edit_source()
        return self.configure().build()

    def output(self) -> str:
        app = self.out / "app"
        return subprocess.check_output([app], text=True) if app.exists() else ""


def healthy(tree: Tree) -> None:
    """fresh: one ordinary build."""
    require(tree.create().build() and tree.output() == "10", "a good build")


def pending(tree: Tree) -> None:
    """pending: the header was regenerated and the next build will redo the PCH."""
    healthy(tree)
    tree.write("Calls.td", header().replace("LOW = 10", "LOW = 100"))
    require(tree.build("gen"), "regenerating the header")


def revert(tree: Tree) -> None:
    """stale (clang): A, B, A again. ccache returns B's PCH and the build fails."""
    healthy(tree)
    require(tree.commit(header(table=12345)), "building B")
    require(not tree.commit(header()) and "has been modified" in tree.log, "the revert failing")


def latent(tree: Tree) -> None:
    """stale (clang): as revert, but the build is green until a source uses the header."""
    tree.create().write("main.cpp", "int main() {}\n")
    require(tree.build() and tree.commit(header(table=12345)), "building A and B")
    other = tree.pchs[0].read_bytes()
    require(tree.commit(header()) and tree.pchs[0].read_bytes() == other, "B's PCH served for A")


def silent_clang(tree: Tree) -> None:
    """stale (clang): a same-size revert. Green build, wrong program, nothing recorded differs."""
    healthy(tree)
    require(tree.commit(header(limit="TOP")) and tree.output() == "20", "building B")
    require(tree.commit(header()) and tree.output() == "20", "B's macro in A's program")


def silent_gcc(tree: Tree) -> None:
    """stale (g++): one macro edit. Green build, wrong program."""
    tree.cxx = "g++" if "clang" in tree.cxx else tree.cxx
    healthy(tree)
    require(tree.commit(header(limit="TOP")) and tree.output() == "10", "A's macro in B's program")


def old_mtime(tree: Tree) -> None:
    """stale (clang): the header is restored with an older mtime, which ninja ignores."""
    tree.ccache = None
    require(tree.create(flags="").build(), "a good build")
    os.utime(tree.src / "Calls.td", (1_600_000_000, 1_600_000_000))
    os.utime(tree.inc, (1_600_000_100, 1_600_000_100))
    tree.edit_source()
    require(not tree.build() and "mtime changed" in tree.log, "the mtime failure")


def llvm_tree(tree: Tree, libraries: int) -> str:
    """Real LLVM headers and llvm-tblgen. Returns the text of RuntimeLibcalls.td."""
    tree.cxx = "clang++-22" if "clang" in tree.cxx else tree.cxx
    names = ["MachineFunction", "MachineScheduler", "SelectionDAG"]
    names += ["TargetInstrInfo", "TargetLowering"]
    records = (LLVM_INCLUDE / "llvm/IR/RuntimeLibcalls.td").read_text()
    flags = NO_TIMESTAMP if "clang" in tree.cxx else ""
    tree.write("CMakeLists.txt", LLVM_PROJECT % (libraries, flags))
    tree.write("RuntimeLibcalls.td", records)
    tree.write("pch.h", "".join(f'#include "llvm/CodeGen/{name}.h"\n' for name in names))
    tree.write("main.cpp", "int calls() { return llvm::RTLIB::UNKNOWN_LIBCALL; }\n")
    require(tree.configure().build(), "a good build")
    return records


def llvm_healthy(tree: Tree) -> None:
    """fresh: eleven 50 MB PCHs over real LLVM headers, the size of a full LLVM build."""
    llvm_tree(tree, libraries=11)


def llvm_revert(tree: Tree) -> None:
    """stale (clang): the buildbot incident itself, on the real RuntimeLibcalls.inc."""
    records = llvm_tree(tree, libraries=1)
    changed = records.replace("iprintf, siprintf, fiprintf,", "iprintf,")
    require(tree.commit(changed, "RuntimeLibcalls.td"), "building B")
    failed = not tree.commit(records, "RuntimeLibcalls.td")
    require(failed and "RuntimeLibcalls.inc' has been modified" in tree.log, "the revert failing")
