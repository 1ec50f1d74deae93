"""The FPGAs that designs are measured on, and what a design takes of one."""

from dataclasses import asdict, dataclass

from wavescope.calyx.errors import FpgaError

RESOURCE_LABELS = {"luts": "LUTs", "flip_flops": "flip-flops", "dsps": "DSPs", "block_rams": "block RAMs"}
BLOCK_RAM_BITS = 18 << 10
_LUT_RAM_BITS = 8  # for each LUT of the device: a tile's eight can be one RAM of 16 by 4


@dataclass(frozen=True, slots=True)
class Area:
    """`luts` counts those that serve as carry chains and as RAM, too."""

    luts: int = 0
    flip_flops: int = 0
    dsps: int = 0
    block_rams: int = 0


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    part: str
    size_flag: str  # of nextpnr
    capacity: Area

    @property
    def memory_bits(self) -> int:
        has = self.capacity
        return has.block_rams * BLOCK_RAM_BITS + has.luts * _LUT_RAM_BITS + has.flip_flops

    def shortfall(self, area: Area) -> str:
        """What the design needs more of than there is; empty if there is enough."""
        needs, has = asdict(area), asdict(self.capacity)
        return "; ".join(
            f"it needs {needs[name]:,} {label}, and there are {has[name]:,}"
            for name, label in RESOURCE_LABELS.items()
            if needs[name] > has[name]
        )

    def too_small(self, shortfall: str) -> str:
        larger = [name for name, other in DEVICES.items() if other.capacity.luts > self.capacity.luts]
        remedy = f" Larger ones for --fpga: {', '.join(larger)}." * bool(larger)
        return f"The design does not fit the {self.part}: {shortfall}.{remedy}"


DEVICES = {
    device.name: device
    for device in (
        Device("ecp5", "Lattice ECP5 LFE5U-25F-6", "--25k", Area(24_288, 24_288, 28, 56)),
        Device("ecp5-45k", "Lattice ECP5 LFE5U-45F-6", "--45k", Area(43_848, 43_848, 72, 108)),
        Device("ecp5-85k", "Lattice ECP5 LFE5U-85F-6", "--85k", Area(83_640, 83_640, 156, 208)),
    )
}


def device_named(name: str) -> Device:
    if (device := DEVICES.get(name.strip().lower())) is None:
        raise FpgaError(f"There is no FPGA {name!r}. Choose from {', '.join(DEVICES)}.")
    return device
