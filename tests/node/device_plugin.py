"""A stand-in for NVIDIA's device plugin, which runs in a pod. It offers two GPUs that do not exist.

A few seconds after it has registered, it takes 100 MB. A folder named after a GPU, beside the kubelet's
socket, gives that GPU an Xid error, and one named `no-library` makes the plugin fail at its start. The few
messages of the kubelet's v1beta1 API are encoded by hand.
"""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

FOLDER = "/var/lib/kubelet/device-plugins"
SOCKET = "stand-in.sock"
GPUS = ("GPU-0", "GPU-1")


def field(number, value):
    """A string or a message, of under 128 bytes."""
    data = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(data)]) + data


def values(message):
    """Of a message that has only such fields."""
    while message:
        end = 2 + message[1]
        yield message[2:end]
        message = message[end:]


def list_and_watch(_request, context):
    told, health = None, dict.fromkeys(GPUS, "Healthy")
    while context.is_active():
        for gpu in GPUS:
            if health[gpu] == "Healthy" and os.path.exists(f"{FOLDER}/{gpu}"):
                print(f"XidCriticalError: Xid=79 on Device={gpu}; marking device as unhealthy.", flush=True)
                health[gpu] = "Unhealthy"
        if health != told:
            told = dict(health)
            yield b"".join(field(1, field(1, gpu) + field(2, state)) for gpu, state in health.items())
        time.sleep(1)


def allocate(request, _context):
    """Gives each container the variable that NVIDIA's runtime reads."""
    granted = (b",".join(values(container)) for container in values(request))
    return b"".join(field(1, field(1, field(1, "NVIDIA_VISIBLE_DEVICES") + field(2, ids))) for ids in granted)


def main():
    if os.path.exists(f"{FOLDER}/no-library"):
        raise SystemExit("Failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND.")
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    server.add_insecure_port(f"unix://{FOLDER}/{SOCKET}")
    server.start()
    kubelet = grpc.insecure_channel(
        f"unix://{FOLDER}/kubelet.sock", [("grpc.default_authority", "localhost")]
    )
    register = kubelet.unary_unary("/v1beta1.Registration/Register")
    register(field(1, "v1beta1") + field(2, SOCKET) + field(3, "nvidia.com/gpu"), timeout=30)
    time.sleep(3)
    ballast = b"x" * 100_000_000
    # A kubelet that starts removes the sockets. The container's restart then registers again.
    while ballast and os.path.exists(f"{FOLDER}/{SOCKET}"):
        time.sleep(1)
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    main()
