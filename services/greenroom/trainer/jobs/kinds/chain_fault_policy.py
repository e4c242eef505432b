"""Decides, from its chains' faults, when a panel parks a chain, sets a device aside or pauses."""

import collections
import re
from collections.abc import Collection

from greenroom.v1.trainer_pb2 import PanelState

MAX_SAME_FAULTS = 3  # with no progress between them; then a chain is parked or a device is set aside
MAX_FAULTS = 10  # of any kind, before a chain is parked
SHARED_FAULTS = 2  # the panel pauses when this many chains have each had the same fault this many times


def signature(cause: str) -> str:
    """An error message without its numbers, ids and paths, which differ from one occurrence to the next."""
    return re.sub(r"\S*[\d/]\S*", "#", cause)[:300]


def record_progress(state: PanelState, chain: str, device: str) -> None:
    """Forgets the chain's faults, and stops blaming the device for those of other chains."""
    kept = [fault for fault in state.faults if fault.chain != chain]
    for fault in kept:
        fault.device = "" if fault.device == device else fault.device
    _replace_faults(state, kept)


def record_fault(state: PanelState, fault: PanelState.Fault, live_devices: Collection[str]) -> str:
    """Adds a fault. If that sets a device aside or pauses the panel, returns a message that says so."""
    state.faults.append(fault)
    same = [other for other in state.faults if other.signature == fault.signature]
    by_chain = collections.Counter(other.chain for other in same)
    only_this_device = all(other.device == fault.device for other in same)
    other_devices = set(live_devices) - {fault.device, *state.set_aside}
    if other_devices and only_this_device and len(same) >= MAX_SAME_FAULTS and len(by_chain) >= SHARED_FAULTS:
        state.set_aside.append(fault.device)
        _replace_faults(state, [other for other in state.faults if other.device != fault.device])
        return f"{fault.device} is set aside: every chain that it took has failed there: {fault.cause}"
    affected = sorted(chain for chain, count in by_chain.items() if count >= SHARED_FAULTS)
    if len(affected) >= SHARED_FAULTS and not state.paused:
        state.paused = f"{' and '.join(affected)} fail in the same way, so they share a cause: {fault.cause}"
        return f"paused: {state.paused}. Fix it, then retry"
    return ""


def excluded_devices(state: PanelState, chain: str, live_devices: Collection[str]) -> set[str]:
    """The devices that a chain must not use. Its last attempt is on another device, if there is one."""
    by_device = collections.Counter(fault.device for fault in state.faults if fault.chain == chain)
    suspect = {*state.set_aside, *(device for device, count in by_device.items() if count >= MAX_SAME_FAULTS - 1)}
    return suspect if set(live_devices) - suspect else set(state.set_aside)


def reason_to_park(state: PanelState, chain: str) -> str:
    """Why a chain that has just failed must not be retried, or an empty string if it may be."""
    *_, last = faults = [fault for fault in state.faults if fault.chain == chain]
    repeats = sum(fault.signature == last.signature for fault in faults)
    if repeats < MAX_SAME_FAULTS and len(faults) < MAX_FAULTS:
        return ""
    count = f"the same fault {repeats} times" if repeats >= MAX_SAME_FAULTS else f"{len(faults)} faults"
    devices = ", ".join(sorted({fault.device for fault in faults if fault.device}))
    return f"{count} with no progress, {last.activity or 'while starting'}, on {devices}: {last.cause}"


def _replace_faults(state: PanelState, faults: list[PanelState.Fault]) -> None:
    copies = PanelState(faults=faults)
    state.ClearField("faults")
    state.MergeFrom(copies)
