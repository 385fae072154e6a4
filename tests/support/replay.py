"""A made-up machine behind the Host interface, with files and tools in the formats of the real ones."""

import json
from pathlib import Path

from gpu_setup.hardware import amd
from gpu_setup.machine.host import Host
from gpu_setup.system import files
from gpu_setup.system.process import Completed

MACHINES = {
    name: spec
    for path in sorted((Path(__file__).parent.parent / "machines").glob("*.toml"))
    for name, spec in files.read_toml(path).items()
}
RENDER_GID = 109
CONTROL_SET = r"SYSTEM\CurrentControlSet"
DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
POWERSHELL_FAILURES = {
    "silent": Completed(0, ""),
    "blocked": Completed(1, "This program is blocked by group policy."),
    "hangs": Completed(None, stopped="timeout"),
}
SMI_FAILURES = {
    "mismatch": Completed(
        18, "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 595.58"
    ),
    "hangs": Completed(None, stopped="timeout"),
    "no-devices": Completed(6, "No devices were found\n"),
    "no-driver": Completed(9, "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."),
    "no-library": Completed(12, "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system."),
    "unknown-error": Completed(255, "Failed to initialize NVML: Unknown Error"),
    "nonsense": Completed(0, "\x1b[2J[bold]a,b,c,d,e,f,g,h,i\n"),
    "endless": Completed(None, "y\n" * 100, stopped="overflow"),
}


def card(text):
    """Reads "10de:2684 8.9 RTX 4090; class=0302; count=2", where - stands for no architecture."""
    head, *rest = map(str.strip, text.split(";"))
    pci_id, arch, name = head.split(" ", 2)
    return {"id": pci_id, "arch": arch, "name": name, "class": "0300", "mib": "8192"} | dict(p.split("=") for p in rest)


class ReplayHost(Host):
    def __init__(self, spec=None, **more):
        self.spec = spec = (spec or {}) | more
        self.os, self.arch = spec.get("os", "linux"), spec.get("arch", "x86_64")
        self.variables = dict(spec.get("env", {}))
        self.files, self.links, self.tools, self.calls = {}, {}, {}, []
        cards = [c for c in map(card, spec.get("gpus", [])) for _ in range(int(c.get("count", 1)))]
        usual = {"10de": "nvidia" if "driver" in spec else "", "1002": "amdgpu", "8086": "i915"}
        self.cards = [
            {"slot": f"0000:{bus:02x}:00.0", "module": usual.get(c["id"][:4], ""), "bus": bus} | c
            for bus, c in enumerate(cards, 0x0A)
        ]
        getattr(self, f"_{self.os}")()
        if spec.get("smi", "works" if "driver" in spec else "absent") != "absent":
            self._tool(
                spec.get("smi_at", "/usr/lib/wsl/lib/nvidia-smi" if spec.get("wsl") else "/usr/bin/nvidia-smi"),
                self._smi,
            )
        self.files |= spec.get("files", {})
        self.links |= spec.get("links", {})
        for name, output in spec.get("tools", {}).items():
            self._tool(f"/usr/bin/{name}", lambda *_, output=output: Completed(0, output))

    def _tool(self, path, behaviour):
        self.files[path], self.tools[path] = "", behaviour

    def _node(self, path):
        if self.spec.get("nodes") != "absent":
            self.files[path] = ""

    def _linux(self):
        spec = self.spec
        self.files["/etc/os-release"] = f'ID={spec.get("distro", "ubuntu")}\nVERSION_ID="24.04"\n'
        self.files["/proc/sys/kernel/osrelease"] = spec.get(
            "kernel", "6.6.1-microsoft-standard-WSL2" if spec.get("wsl") else "6.19.2"
        )
        if marker := {"docker": "/.dockerenv", "podman": "/run/.containerenv"}.get(spec.get("container")):
            self.files[marker] = ""
        if spec.get("rocminfo"):
            self._tool("/opt/rocm-7.1.0/bin/rocminfo", self._rocminfo)
        if spec.get("level_zero"):
            self.files |= {f"/usr/lib/x86_64-linux-gnu/libze_{name}.so.1": "" for name in ("loader", "intel_gpu")}
        if "l4t" in spec:
            self.files["/etc/nv_tegra_release"] = "# R{} (release), REVISION: {}, GCID: 1, BOARD: generic\n".format(
                *spec["l4t"].split(".")
            )
            self.files["/proc/device-tree/model"] = spec["board"] + "\0"
        if spec.get("wsl"):
            self._pci({"id": "1414:008e", "slot": "7f3c:00:00.0", "class": "0302", "module": "dxgkrnl"})
            self._node("/dev/dxg")
            if not spec.get("no_interop"):
                self._tool("/mnt/c/Windows/System32/WindowsPowerShell/v1.0/powershell.exe", self._powershell)
            return
        self._tool("/usr/bin/lspci", self._lspci)
        self._pci({"id": "8086:a700", "slot": "0000:00:00.0", "class": "0600", "module": ""})
        for c in self.cards:
            self._pci(c)
            self._pci(
                {"id": f"{c['id'][:4]}:22ba", "slot": c["slot"][:-1] + "1", "class": "0403", "module": "snd_hda_intel"}
            )
            if c["module"] in ("amdgpu", "i915", "xe"):
                self.files[f"/sys/bus/pci/devices/{c['slot']}/drm/renderD{118 + c['bus']}/dev"] = ""
                if c.get("passed") != "no":
                    self._node(f"/dev/dri/renderD{118 + c['bus']}")
            if c["module"] == "amdgpu":
                self._kfd(c)
            if c["module"] == "nvidia":
                kind = spec.get("module_kind", "Open Kernel Module for x86_64")
                self.files["/proc/driver/nvidia/version"] = (
                    f"NVRM version: NVIDIA UNIX {kind}  {spec['driver']}  Release "
                    "Build\nGCC version:  gcc version 13.3.0\n"
                )
                self.files[f"/proc/driver/nvidia/gpus/{c['slot']}/information"] = (
                    f"Model: \t\t {c['name']}\nIRQ:   \t\t 90\n"
                )
                self._node("/dev/nvidiactl")
                if spec.get("uvm", True):
                    self._node("/dev/nvidia-uvm")
        if spec.get("sysfs") is False:
            self.files = {path: text for path, text in self.files.items() if not path.startswith("/sys")}

    def _pci(self, c):
        folder = f"/sys/bus/pci/devices/{c['slot']}"
        values = {"vendor": c["id"][:4], "device": c["id"][5:], "class": c["class"] + "00"}
        self.files |= {f"{folder}/{name}": f"0x{value}\n" for name, value in values.items()}
        if c["module"]:
            self.links[f"{folder}/driver"] = c["module"]

    def _kfd(self, c):
        nodes = "/sys/class/kfd/kfd/topology/nodes"
        self.files[f"/sys/bus/pci/devices/{c['slot']}/mem_info_vram_total"] = f"{int(c['mib']) << 20}\n"
        self.files[f"{nodes}/0/properties"] = "cpu_cores_count 8\nsimd_count 0\nvendor_id 0\n"
        self._node("/dev/kfd")
        for part in range(int(c.get("kfd", 1))):
            values = {"simd_count": 96, "vendor_id": 4098, "device_id": int(c["id"][5:], 16), "domain": 0}
            values |= {"location_id": c["bus"] * 256 + part, "drm_render_minor": 118 + c["bus"]}
            if not self.spec.get("old_kfd"):
                values["gfx_target_version"] = amd.to_kfd(c["arch"])
            self.files[f"{nodes}/{len(self.children(nodes))}/properties"] = "".join(
                f"{k} {v}\n" for k, v in values.items()
            )

    def _windows(self):
        self._tool(r"C:\Windows\System32\WindowsPowerShell\v1.0\powershell.exe", self._powershell)
        self.devices, self.keys = {}, {}
        self._device({"id": "8086:a700", "class": "0600", "bus": 0})
        for c in self.cards:
            if c["id"] != "virtual":
                self._device(c)
        for bus, c in enumerate(map(card, self.spec.get("removed", [])), 1):
            del self.devices[self._device(c | {"bus": bus})]
        if self.spec.get("vc_runtime", True):
            self.files[r"C:\Windows\System32\msvcp140.dll"] = ""

    def _device(self, c):
        """A card named - has no driver at all, and so no setup class."""
        model = "PCI\\VEN_{}&DEV_{}".format(*c["id"].upper().split(":"))
        instance = f"{model}&REV_A1\\4&{c['bus']}"
        self.devices[instance] = int(c.get("problem", 0))
        values = self.keys[rf"{CONTROL_SET}\Enum\{instance}"] = {"HardwareID": [model, f"{model}&CC_{c['class']}"]}
        if c.get("name", "-") != "-":
            values |= {"ClassGUID": DISPLAY_CLASS, "Driver": rf"{DISPLAY_CLASS}\{c['bus']:04}"}
            self.keys[rf"{CONTROL_SET}\Control\Class\{values['Driver']}"] = {
                "DriverDesc": c["name"],
                "ProviderName": "Microsoft" if "Microsoft" in c["name"] else "Its maker",
                "DriverVersion": self._windows_driver(c),
                "HardwareInformation.qwMemorySize": int(c["mib"]) << 20,
            }
        return instance

    def _windows_driver(self, c):
        digits = c.get("driver", self.spec.get("driver", "")).replace(".", "")
        return f"32.0.1{digits[0]}.{digits[1:]}" if digits else "10.0.26100.1"

    def _macos(self):
        silicon = any(c["id"] == "apple" for c in self.cards)
        rows = [
            {"sppci_model": c["name"], "spdisplays_vendor": "sppci_vendor_Apple"}
            if c["id"] == "apple"
            else {"sppci_model": c["name"], "spdisplays_device-id": f"0x{c['id'][5:]}", "spdisplays_vram": "4 GB"}
            | {"spdisplays_vendor": "Intel" if c["id"].startswith("8086") else "sppci_vendor_amd"}
            for c in self.cards
        ]
        answers = {
            "hw.optional.arm64": Completed(0, "1\n") if silicon else Completed(1),
            "kern.hv_vmm_present": Completed(0, f"{int(self.spec.get('virtual', False))}\n"),
            "hw.memsize": Completed(0, f"{16 << 30}\n"),
        }
        self._tool("/usr/bin/sw_vers", lambda *_: Completed(0, self.spec["version"] + "\n"))
        self._tool("/usr/sbin/sysctl", lambda words, _: answers[words[-1]])
        self._tool("/usr/sbin/system_profiler", lambda *_: Completed(0, json.dumps({"SPDisplaysDataType": rows})))

    def _powershell(self, *_):
        if "powershell" in self.spec:
            return POWERSHELL_FAILURES[self.spec["powershell"]]
        rows = [
            {
                "Name": c["name"],
                "PNPDeviceID": "ROOT\\DISPLAY\\0001"
                if c["id"] == "virtual"
                else "PCI\\VEN_{}&DEV_{}&REV_A1\\4&1".format(*c["id"].upper().split(":")),
                "DriverVersion": self._windows_driver(c),
                "AdapterRAM": 4293918720,
                "ConfigManagerErrorCode": int(c.get("problem", 0)),
            }
            for c in self.cards
        ]
        return Completed(0, json.dumps(rows[0] if len(rows) == 1 else rows))

    def _lspci(self, *_):
        lines = [
            f"{c['slot'][5:]} Display controller [{c['class']}]: Maker [X/Y] Chip [{c['name']}] [{c['id']}] (rev a1)\n"
            "\tSubsystem: Board [1043:0001]\n" + f"\tKernel driver in use: {c['module']}\n" * bool(c["module"])
            for c in self.cards
        ]
        return Completed(0, "".join(lines))

    def _smi(self, words, _):
        if self.spec.get("smi") in SMI_FAILURES:
            return SMI_FAILURES[self.spec["smi"]]
        driver = self.spec["driver"]
        own = [c for c in self.cards if c["module"] == "nvidia" and c.get("passed") != "no" and "problem" not in c]
        if words == ["-L"]:
            lines = (
                f"GPU 0: {c['name']} (UUID: GPU-{c['bus']:08x})\n"
                + "  MIG 1g.10gb Device 0: (UUID: MIG-1)\n" * int(c["mig"])
                for c in own
            )
            return Completed(0, "".join(lines))
        if words and words[0].startswith("--query-compute-apps"):
            return Completed(0, self.spec.get("processes", ""))
        if not words:
            return Completed(
                0, f"| NVIDIA-SMI {driver}  KMD Version: {driver}  CUDA UMD Version: {self.spec['cuda']} |"
            )
        fields = words[0].partition("=")[2].split(",")
        for field, since in (("mig.mode.current", 450), ("compute_cap", 510)):
            if field in fields and int(driver[:3]) < since:
                return Completed(2, f'Field "{field}" is not a valid field to query.\n\n')
        lines = []
        for c in own:
            values = {"name": c["name"], "driver_version": driver, "compute_cap": c["arch"], "memory.total": c["mib"]}
            values |= {"pci.bus_id": f"0000{c['slot'].upper()}", "pci.device_id": f"0x{c['id'][5:].upper()}10DE"}
            values |= {"uuid": f"GPU-{c['bus']:08x}"} | ({"mig.mode.current": "Enabled"} if "mig" in c else {})
            lines.append(", ".join(values.get(field, "[N/A]") for field in fields) + "\n")
        return Completed(0, "".join(lines))

    def _rocminfo(self, _, variables):
        posing = amd.from_override(variables.get(amd.OVERRIDE, ""))
        text = "Agent 1\n  Name:          Some CPU\n  Device Type:   CPU\n"
        for number, c in enumerate((c for c in self.cards if c["id"].startswith("1002")), 2):
            chip = int(c["id"][5:], 16)
            text += f"Agent {number}   \n  Name:          {posing or c['arch']}  \n  Marketing Name:   {c['name']}  \n"
            text += f"  Device Type:   GPU\n  Chip ID:       {chip}({chip:#x})\n      Size:    16777216(0x1000000) KB\n"
            text += "      Name:      amdgcn-amd-amdhsa--gfx11-generic\n"
        return Completed(0, text)

    def written_to(self, root):
        """Its files on disk, for code that reads them without a Host."""
        for path, text in self.files.items():
            Path(f"{root}{path}").parent.mkdir(parents=True, exist_ok=True)
            Path(f"{root}{path}").write_text(text)
        return str(root)

    def read(self, path):
        return self.files.get(path)

    def children(self, path):
        prefix = path + ("\\" if self.os == "windows" else "/")
        return sorted({name[len(prefix) :].split(prefix[-1])[0] for name in self.files if name.startswith(prefix)})

    def exists(self, path):
        return path in self.files or bool(self.children(path))

    def capacity_mib(self, path):
        return self.spec.get("shm")

    def link_name(self, path):
        return self.links.get(path)

    def can_use(self, path):
        return self.spec.get("nodes") != "denied"

    def ownership(self, path):
        return 0, self.spec.get("gid", RENDER_GID), 0o660

    def identity(self):
        return 1000, frozenset({1000} if self.spec.get("nodes") in ("denied", "acl") else {1000, RENDER_GID})

    def group(self, gid):
        return "render" if gid == RENDER_GID else "nogroup", self.spec.get("member", False)

    def glibc(self):
        return self.spec.get("glibc", "2.39")

    def registry(self, key, name):
        return getattr(self, "keys", {}).get(key, self.spec.get("registry", {})).get(name)

    def present_pci_devices(self):
        return self.devices if self.os == "windows" and self.spec.get("setupapi", True) else None

    def which(self, name):
        return f"/usr/bin/{name}" if f"/usr/bin/{name}" in self.tools else None

    def run(self, argv, unset=()):
        self.calls.append(argv)
        return self.tools[argv[0]](
            list(argv[1:]), {k: v for k, v in self.variables.items() if not k.startswith(tuple(unset))}
        )


def named(name, **more):
    return ReplayHost(MACHINES[name], **more)
