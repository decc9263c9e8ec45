"""Ctrl-C between any two instructions of an exchange loses no message."""

import itertools
import socket
import sys
import threading
from contextlib import suppress

import pytest

from tfa_bridge._processes import Channel
from tfa_bridge._processes import channel as module


def echo(channel):
    with suppress(EOFError, OSError):
        while True:
            channel.send(channel.receive()[::-1])


def interrupt_at(count):
    def trace(frame, event, argument):
        nonlocal count
        if frame.f_code.co_filename != module.__file__:
            return None
        frame.f_trace_opcodes = True
        count -= 1
        if count < 0:
            raise KeyboardInterrupt
        return trace

    return trace


@pytest.mark.parametrize("size", [0, 5, 300_000])
def test_the_next_exchange_gets_its_own_reply(size):
    ours, theirs = (Channel(end, spins=False) for end in socket.socketpair())
    threading.Thread(target=echo, args=(theirs,), daemon=True).start()
    ours.set_timeout(60)
    with ours.socket:
        for count in itertools.count():
            sys.settrace(interrupt_at(count))
            try:
                ours.send(bytes(size))
                ours.receive()
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(None)
            if ours.unanswered:
                assert ours.receive() == bytes(size)
            ours.send(b"abc")
            assert ours.receive() == b"cba" and not ours.unanswered
    assert count > 20
