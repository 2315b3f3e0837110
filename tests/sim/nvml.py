"""NVML for a simulated machine: pynvml's own constants and errors, with other answers."""

from types import SimpleNamespace

import pynvml

_NVLINK_MBPS = 25_000


def install(machine):
    addresses = [f"f000:{index + 1:02x}:00.0" for index in range(machine.gpus)]

    def refuse(code=pynvml.NVML_ERROR_NOT_SUPPORTED):
        raise pynvml.NVMLError(code)

    def handle(address):
        return (
            addresses.index(address)
            if address in addresses
            else refuse(pynvml.NVML_ERROR_NOT_FOUND)
        )

    def far_ends(gpu):
        """A GPU's index for each link, or None for a switch."""
        if isinstance(machine.nvlinks, int):
            return [None] * machine.nvlinks
        return [peer for peer, count in enumerate(machine.nvlinks[gpu]) for _ in range(count)]

    def far_address(gpu, link):
        return SimpleNamespace(domain=0xF000, bus=far_ends(gpu)[link] + 1, device=0)

    speed = SimpleNamespace(nvmlReturn=0, value=SimpleNamespace(uiVal=_NVLINK_MBPS))
    answers = {
        "nvmlInit": lambda: machine.nvml or refuse(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND),
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "SIMULATED",
        "nvmlDeviceGetHandleByPciBusId": handle,
        "nvmlDeviceGetCurrentClocksEventReasons": lambda gpu: 0,
        "nvmlDeviceGetCurrPcieLinkGeneration": lambda gpu: machine.pcie[0],
        "nvmlDeviceGetCurrPcieLinkWidth": lambda gpu: machine.pcie[1],
        "nvmlDeviceGetNvLinkState": lambda gpu, link: link < len(far_ends(gpu)) or refuse(),
        "nvmlDeviceGetNvLinkRemoteDeviceType": lambda gpu, i: 2 * (far_ends(gpu)[i] is None),
        "nvmlDeviceGetNvLinkRemotePciInfo": far_address,
        "nvmlDeviceGetFieldValues": lambda gpu, fields: [speed] * len(fields),
    }
    for name, answer in answers.items():
        assert hasattr(pynvml, name), name
        setattr(pynvml, name, answer)
