import ctypes
import subprocess

import pytest

verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
verbs.ibv_open_device.restype = ctypes.c_void_p


@pytest.fixture
def device():
    devices = verbs.ibv_get_device_list(None)
    yield ctypes.c_void_p(devices[0])
    verbs.ibv_free_device_list(devices)


def test_the_device_opens(device):
    context = verbs.ibv_open_device(device)
    assert context is not None
    assert verbs.ibv_close_device(ctypes.c_void_p(context)) == 0


def test_a_rule_keeps_it_from_opening(device):
    subprocess.run(["softib", "fault", "fail ibv_open_device count=1"], check=True)
    assert verbs.ibv_open_device(device) is None
