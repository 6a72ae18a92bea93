"""Formats the results, and writes them into their section of a Markdown page."""

import datetime
import math
import platform
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import torch

import logitkit as lk
from bench.timing import Times

ABSENT = "n/a"


@dataclass
class Section:
    """One device's tables."""

    device: str
    hardware: str
    versions: dict[str, str]
    page: Path
    tables: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    ours_failed: bool = False

    @classmethod
    def here(cls, device: str, packages: Iterable[str], page: Path, cores: int = 1) -> "Section":
        versions = {"logitkit": lk.__version__} | {name: _version(name) for name in packages}
        if device == "cpu":
            count = "one core" if cores == 1 else f"{cores} cores"
            return cls(device, f"{count} of {cpu_name()}, with {lk.cpu_isa()}", versions, page)
        versions["PyTorch's CUDA"] = str(torch.version.cuda)
        hardware = f"one {torch.cuda.get_device_name()}, driven by {cpu_name()}"
        return cls(device, hardware, versions, page)

    def add(self, table: str, row: dict[str, str]) -> None:
        self.tables.setdefault(table, []).append(row)

    def markdown(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        today = datetime.date.today()
        parts = [f"Measured on {today}, on {self.hardware}.\nVersions: {versions}."]
        for title, rows in self.tables.items():
            columns = [name for name in rows[0] if any(row[name] != ABSENT for row in rows)]
            cells = [columns, ["---"] * len(columns), *([r[c] for c in columns] for r in rows)]
            parts += [f"### {title}", "\n".join(f"| {' | '.join(line)} |" for line in cells)]
        return "\n\n".join(parts)

    def write(self, path: Path) -> None:
        """Replaces this device's section. A new file starts as a copy of the project's page."""
        begin, end = (f"<!-- {word} generated: {self.device} -->" for word in ("begin", "end"))
        page = (path if path.exists() else self.page).read_text(encoding="utf-8")
        section = f"{begin}\n\n{self.markdown()}\n\n{end}"
        page, found = re.subn(f"{begin}.*?{end}", lambda _: section, page, flags=re.DOTALL)
        path.write_text(page if found else f"{page}\n{section}\n", encoding="utf-8")


def publish(
    devices: list[str] | None, run: Callable[[str], Iterable[Section]], output: Path | None
) -> int:
    """Writes or prints the last section that `run(device)` yields. Returns an exit status."""
    failed = False
    for device in devices or (["cpu", "gpu"] if torch.cuda.is_available() else ["cpu"]):
        if device == "gpu" and not torch.cuda.is_available():
            sys.exit("bench: PyTorch sees no GPU")
        for section in run(device):
            # Another file keeps what an interrupted run measured. The page takes only whole runs.
            if output not in (None, section.page):
                section.write(output)
        if output:
            section.write(output)
            print(f"wrote {output}")
        else:
            print(f"\n{section.markdown()}\n")
        failed |= section.ours_failed
    return int(failed)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", text, re.MULTILINE))
    name = fields.get("model name", platform.machine())
    # A virtual machine may give only the brand, so the family and model identify the core.
    if "cpu family" in fields:
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    return name


def log(label: str, times: Times) -> None:
    cells = "; ".join(f"{name} {time(times, name)}" for name in times)
    print(f"{label}: {cells}", flush=True)


def number(value: float | None) -> str:
    if value is None:
        return ABSENT
    return f"{value:,.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


def time(times: Times, name: str) -> str:
    return "failed" if name in times and times[name] is None else number(times.get(name))


def ratio(times: Times, name: str, base: str) -> float | None:
    value, unit = times.get(name), times.get(base)
    return value / unit if value and unit else None


def excess(times: Times, name: str, base: str) -> float | None:
    value, unit = times.get(name), times.get(base)
    return value - unit if value and unit else None


def fastest(times: Times, names: Iterable[str]) -> str:
    return min(names, key=lambda name: times[name] or math.inf, default="")


def best_rival(times: Times, column: str, names: Iterable[str], ours: str) -> dict[str, str]:
    best = fastest(times, names)
    return {
        column: versus(times, best, ours),
        "Its best route": best if times.get(best) else ABSENT,
    }


def versus(times: Times, rival: str, ours: str) -> str:
    """The rival's time and its multiple of ours, in bold where ours loses."""
    multiple = ratio(times, rival, ours)
    if multiple is None:
        return time(times, rival)
    cell = f"{time(times, rival)} ({number(multiple)}\N{MULTIPLICATION SIGN})"
    return f"**{cell}**" if multiple < 1 else cell


def against_bar(value: float | None, bar: float | None) -> dict[str, str]:
    if bar is None:
        return {"Bar": ABSENT, "Met": ABSENT}
    met = "unknown" if value is None else "yes" if value <= bar else "**no**"
    return {"Bar": f"{float(f'{bar:.3g}'):,g}", "Met": met}
