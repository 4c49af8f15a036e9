"""With this directory on PYTHONPATH, Python logs and blocks non-loopback addresses."""

import ipaddress
import os
import sys
from pathlib import Path

LOG_PATH = Path(os.environ["GUARD_LOG"])
ADDRESS_EVENTS = {"socket.connect", "socket.sendto", "socket.bind"}
LOOKUP_EVENTS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}


def is_loopback(host):
    try:
        return host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def append_log_line(line):
    with LOG_PATH.open("a") as log:
        print(line, file=log)


def audit_socket_event(event, args):
    if event in ADDRESS_EVENTS and isinstance(args[1], tuple):
        host = args[1][0]
        if event == "socket.bind" and args[1][1] == 0:  # how libraries look for a free port
            return
    elif event in LOOKUP_EVENTS:
        host = args[0]
    else:
        return
    if not is_loopback(host):
        append_log_line(f"refused {event} {host!r} in {sys.argv[0]}")
        raise PermissionError(f"{host} is outside this machine")


append_log_line(f"guarding {' '.join(sys.orig_argv[1:3])}")
sys.addaudithook(audit_socket_event)
