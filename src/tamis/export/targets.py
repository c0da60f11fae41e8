"""The processors that a model can be compiled for."""

from typing import NamedTuple


class Target(NamedTuple):
    """What LLVM calls a processor, and the options with which a C compiler agrees."""

    triple: str
    cpu: str
    c_options: str
    features: str = ""
    abi: str = ""
    has_fpu: bool = True

    @property
    def is_linux(self) -> bool:
        """Whether it has an operating system, and room to trade for speed."""
        return "linux" in self.triple


TARGETS = {
    # An ARM triple needs all four parts, or LLVM passes floats in the wrong registers.
    "cortex-m4": Target(
        "thumbv7em-unknown-none-eabihf",
        "cortex-m4",
        "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16",
    ),
    "cortex-m0": Target(
        "thumbv6m-unknown-none-eabi", "cortex-m0", "-mcpu=cortex-m0 -mthumb", has_fpu=False
    ),
    "rv32imc": Target(
        "riscv32-unknown-none-elf",
        "generic-rv32",
        "-march=rv32imc -mabi=ilp32",
        "+m,+c,+relax",
        "ilp32",
        has_fpu=False,
    ),
    "linux-x86_64": Target("x86_64-unknown-linux-gnu", "x86-64", ""),
    "linux-aarch64": Target("aarch64-unknown-linux-gnu", "generic", ""),
}
