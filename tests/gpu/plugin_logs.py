"""Lines in the forms that NVIDIA's plugin logs them, with made-up values."""


def line(words):
    return f"I0102 03:04:05.678901       1 main.go:1] {words}\n"


def event(xid):
    return f"{{Device:{{Handle:0x7f00}} EventType:8 EventData:{xid} GpuInstanceId:0 ComputeInstanceId:0}}"


START = line("Starting Plugins.")
NO_LIBRARY = START + line("Failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND.")
SKIPPED = line(f"Skipping event {event(13)}")
XID = line(f"Processing event {event(48)}") + line(
    "XidCriticalError: Xid=48 on Device=GPU-0a1b-2c3d; marking device as unhealthy."
)
