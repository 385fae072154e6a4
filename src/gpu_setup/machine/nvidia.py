"""NVIDIA cards and their driver: nvidia-smi's query interface, then /proc and /sys."""

import re
from dataclasses import replace

from gpu_setup.hardware import nvidia
from gpu_setup.hardware.identify import from_pci_id
from gpu_setup.machine import pci, windows
from gpu_setup.machine.host import Host
from gpu_setup.machine.tools import Tools
from gpu_setup.model import Gpu, Machine, NvidiaDriver
from gpu_setup.model.machine import SmiStatus
from gpu_setup.system.process import Completed
from gpu_setup.text import numbers

# The name comes last because it may hold a comma.
FIELDS = (
    "driver_version",
    "pci.bus_id",
    "pci.device_id",
    "memory.total",
    "uuid",
    "mig.mode.current",
    "compute_cap",
    "name",
)
VERSION = re.compile(r"(?<![\d.])\d{3,4}\.\d{1,3}(?:\.\d{1,3})?(?![\d.])")
_FAILURES: dict[str, SmiStatus] = {
    "version mismatch": "mismatch",
    "couldn't communicate with the nvidia driver": "no-driver",
    "no devices were found": "no-devices",
    "couldn't find libnvidia-ml": "no-library",
}
_TEGRA = {"nano": "5.3", "tx1": "5.3", "tx2": "6.2", "xavier": "7.2", "orin": "8.7", "thor": "11.0"}


def find_smi(host: Host) -> str | None:
    if host.os == "windows":
        system = windows.system_root(host)
        programs = host.variables.get("PROGRAMFILES", r"C:\Program Files")
        store = rf"{system}\System32\DriverStore\FileRepository"
        folders = [rf"{system}\System32", rf"{programs}\NVIDIA Corporation\NVSMI"]
        folders += [rf"{store}\{name}" for name in host.children(store) if name.startswith("nv")]
        return host.tool("nvidia-smi", *(rf"{folder}\nvidia-smi.exe" for folder in folders))
    if host.exists("/usr/lib/wsl/lib/nvidia-smi"):  # beats a Linux driver's copy on PATH
        return "/usr/lib/wsl/lib/nvidia-smi"
    return host.tool("nvidia-smi", "/usr/bin/nvidia-smi", "/usr/local/nvidia/bin/nvidia-smi", "/usr/sbin/nvidia-smi")


def parse_rows(text: str, fields: list[str]) -> list[dict[str, str]]:
    """The CSV rows among nvidia-smi's output, without values such as [N/A] or [Insufficient Permissions]."""
    rows = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split(",", len(fields) - 1)]
        if len(cells) == len(fields):
            rows.append({key: cell for key, cell in zip(fields, cells, strict=True) if not re.match(r"\[|N/A|$", cell)})
    return rows


def failure(done: Completed) -> SmiStatus:
    if done.stopped == "timeout":
        return "hangs"
    return next((state for text, state in _FAILURES.items() if text in done.text.lower()), "failed")


def _query(tools: Tools, smi: str) -> tuple[Completed, list[dict[str, str]]]:
    fields = list(FIELDS)
    while True:
        done = tools.run("nvidia-smi", [smi, f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"])
        rejected = re.search(r'Field "([\w.]+)" is not a valid field', done.text)
        if not (rejected and rejected[1] in fields[:-1]):
            break
        fields.remove(rejected[1])
    rows = [
        row
        for row in parse_rows(done.out, fields)
        if VERSION.fullmatch(row.get("driver_version", "")) or pci.slot(row.get("pci.bus_id", ""))
    ]
    tools.judge("nvidia-smi", done, understood=bool(rows))
    return done, rows


def _gpu(row: dict[str, str], mig: dict[str, int]) -> Gpu:
    device = re.fullmatch(r"0x([0-9a-f]{4})10de", row.get("pci.device_id", "").lower())
    known = from_pci_id(f"10de:{device[1]}", "") if device else Gpu("nvidia", "")
    arch = re.fullmatch(r"\d{1,2}\.\d", row.get("compute_cap", ""))
    memory = re.match(r"\d{1,9}", row.get("memory.total", ""))
    return replace(
        known,
        name=row.get("name", "")[:200],
        arch=arch[0] if arch else known.arch,
        slot=pci.slot(row.get("pci.bus_id", "")),
        memory_mib=int(memory[0]) if memory else None,
        uuid=row.get("uuid"),
        attached=True,
        mig_instances=mig.get(row.get("uuid", "")) if row.get("mig.mode.current") == "Enabled" else None,
    )


def parse_mig(text: str) -> dict[str, int]:
    """Instances per GPU UUID, from `nvidia-smi -L`."""
    blocks = ((re.search(r"UUID: (GPU-[\w-]+)", block), block) for block in re.split(r"\n(?=GPU )", text))
    return {found[1]: len(re.findall(r"^\s+MIG ", block, re.M)) for found, block in blocks if found}


def _from_proc(host: Host) -> list[Gpu]:
    gpus = []
    for address in host.children("/proc/driver/nvidia/gpus"):
        text = host.read(f"/proc/driver/nvidia/gpus/{address}/information") or ""
        model = re.search(r"^Model:[ \t]*(?!Unknown)(\S.{0,200})", text, re.M)
        uuid = re.search(r"GPU-[0-9a-f-]{36}", text)
        name = model[1].strip() if model else ""
        gpus.append(Gpu("nvidia", name, slot=pci.slot(address), uuid=uuid[0] if uuid else None, kernel_driver="nvidia"))
    return gpus


def _arch_by_name(gpu: Gpu) -> Gpu:
    """The last resort, for a card that only a driver too old for `compute_cap` has seen."""
    if gpu.vendor != "nvidia" or gpu.arch or gpu.pci_id:
        return gpu
    from gpu_setup.hardware import names
    from gpu_setup.model.errors import UsageError

    try:
        return replace(gpu, arch=names.parse(gpu.name).arch)
    except UsageError:
        return gpu


def _library_version(host: Host, machine: Machine, smi_text: str) -> str | None:
    library = machine.libraries.get("libcuda.so.1")
    found = re.search(r"library version: (\d[\d.]+)", smi_text) or re.fullmatch(
        r"libcuda\.so\.(\d{3}[\d.]+)", (library and host.link_name(library)) or ""
    )
    return found[1] if found else None


def _module_on_disk(host: Host, kernel: str | None) -> bool:
    folders = ("updates/dkms", "extra", "extra/nvidia", "extramodules", "kernel/drivers/video", "kernel")
    names = (name for folder in folders for name in host.children(f"/lib/modules/{kernel}/{folder}"))
    return any(re.match(r"nvidia(-current|-open|-\d+\w*(-open)?)?(\.ko|$)", name) for name in names)


def _jetson(host: Host, machine: Machine) -> Machine:
    release = nvidia.jetson(machine.jetson or "")
    model = (host.read("/proc/device-tree/model") or "").strip("\0\n ") or "NVIDIA Jetson"
    arch = next((arch for name, arch in reversed(_TEGRA.items()) if name in model.lower()), release["capability"])
    others = [gpu for gpu in machine.gpus if not (gpu.vendor == "nvidia" and gpu.integrated)]
    gpu = Gpu("nvidia", model, arch, integrated=True, attached=True)
    return replace(machine, gpus=(gpu, *others), nvidia=NvidiaDriver(release["driver"]))


def _module_version(host: Host, proc_version: str) -> str | None:
    first_line = proc_version.partition("\n")[0]
    found = VERSION.search(first_line) or VERSION.search(host.read("/sys/module/nvidia/version") or "")
    return found[0] if found else None


def _cuda_of_new_driver(tools: Tools, smi: str, version: str | None) -> str | None:
    """The newest CUDA that the driver names, asked only where our table cannot tell."""
    if numbers(version or "0")[0] <= nvidia.newest_known_branch():
        return None
    banner = re.search(r"CUDA (?:UMD )?Version: (\d+\.\d+)", tools.run("nvidia-smi banner", [smi]).out)
    return banner[1] if banner else None


def _with_smi_rows(tools: Tools, smi: str, rows: list[dict[str, str]], machine: Machine) -> Machine:
    """nvidia-smi answered, so a card is attached only if it lists that card."""
    reported = (row.get("driver_version", "") for row in rows)
    version = next(filter(VERSION.fullmatch, reported), machine.nvidia.version)
    mig: dict[str, int] = {}
    if any(row.get("mig.mode.current") == "Enabled" for row in rows):
        mig = parse_mig(tools.run("nvidia-smi -L", [smi, "-L"]).out)
    on_bus = [replace(gpu, attached=False) if gpu.vendor == "nvidia" else gpu for gpu in machine.gpus]
    gpus = pci.merge(on_bus, [_gpu(row, mig) for row in rows])
    driver = NvidiaDriver(version, cuda=_cuda_of_new_driver(tools, smi, version), smi="ok")
    return replace(machine, gpus=tuple(gpus), nvidia=driver)


def _without_smi(host: Host, status: SmiStatus, machine: Machine) -> Machine:
    gpus = pci.merge(list(machine.gpus), _from_proc(host))
    if status != "no-devices":
        gpus = [replace(gpu, attached=True) if gpu.kernel_driver == "nvidia" else gpu for gpu in gpus]
    return replace(machine, gpus=tuple(gpus), nvidia=NvidiaDriver(machine.nvidia.version, smi=status))


def probe(tools: Tools, machine: Machine) -> Machine:
    host = tools.host
    if machine.jetson:
        return _jetson(host, machine)
    proc_version = host.read("/proc/driver/nvidia/version") or ""
    machine = replace(machine, nvidia=NvidiaDriver(_module_version(host, proc_version) or machine.nvidia.version))
    smi_output = ""
    if smi := find_smi(host):
        done, rows = _query(tools, smi)
        smi_output = done.text
        machine = _with_smi_rows(tools, smi, rows, machine) if rows else _without_smi(host, failure(done), machine)
    else:
        machine = _without_smi(host, "absent", machine)
    driver = replace(
        machine.nvidia,
        library_version=_library_version(host, machine, smi_output),
        open_module="Open Kernel Module" in proc_version if proc_version else None,
        module_on_disk=not machine.nvidia.version and _module_on_disk(host, machine.kernel),
    )
    return replace(machine, gpus=tuple(map(_arch_by_name, machine.gpus)), nvidia=driver)
