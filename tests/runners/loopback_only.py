"""Runs a command in a network of its own, which has only the loopback interface.

Prism and Flink listen on every interface, and Prism has no option against that. Here no other
machine can reach them, and they can download nothing. Needs Linux and `unshare`.
"""

import fcntl
import os
import socket
import struct
import sys

SET_INTERFACE_FLAGS, UP = 0x8914, 1

if sys.argv[1] != "--inside":
    unshare = ["unshare", "--map-root-user", "--net"]
    os.execvp("unshare", [*unshare, sys.executable, __file__, "--inside", *sys.argv[1:]])
with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
os.execvp(sys.argv[2], sys.argv[2:])
