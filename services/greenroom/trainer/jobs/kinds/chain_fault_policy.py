"""What a panel does about a chain's fault. Nothing here does input or output."""

import collections
import re
from collections.abc import Collection

from greenroom.v1.trainer_pb2 import PanelState

SAME_FAULT = 3  # times with no progress between, after which a chain is parked or a device set aside
MOST_FAULTS = 10  # of any kinds
COMMON_FAULT = 2  # times, in as many chains


def signature(cause: str) -> str:
    """A cause without its numbers, ids and paths, which differ from one time to the next."""
    return re.sub(r"\S*[\d/]\S*", "#", cause)[:300]


def note_progress(state: PanelState, chain: str, device: str) -> None:
    """Clears the chain of its faults, and the device of those of other chains."""
    kept = [fault for fault in state.faults if fault.chain != chain]
    for fault in kept:
        fault.device = "" if fault.device == device else fault.device
    _keep(state, kept)


def note_fault(state: PanelState, fault: PanelState.Fault, devices: Collection[str]) -> str:
    """Sets a device aside or pauses the panel, and says so. `devices` are those that are alive."""
    state.faults.append(fault)
    same = [other for other in state.faults if other.signature == fault.signature]
    here = [other for other in same if other.device == fault.device]
    others = set(devices) - {fault.device, *state.set_aside}
    if others and here == same and len(here) >= SAME_FAULT and len({own.chain for own in here}) >= COMMON_FAULT:
        state.set_aside.append(fault.device)
        _keep(state, [other for other in state.faults if other.device != fault.device])
        return f"{fault.device} is set aside: every chain that it took has failed there: {fault.cause}"
    hit = sorted({own.chain for own in same if sum(other.chain == own.chain for other in same) >= COMMON_FAULT})
    if len(hit) >= COMMON_FAULT and not state.paused:
        state.paused = f"{' and '.join(hit)} fail in the same way, so the cause is not theirs: {fault.cause}"
        return f"paused: {state.paused}. Mend it, then retry"
    return ""


def shunned(state: PanelState, chain: str, devices: Collection[str]) -> set[str]:
    """The devices that a chain must not take. Its last try is on another one, if there is any."""
    own = collections.Counter(fault.device for fault in state.faults if fault.chain == chain)
    doubtful = {*state.set_aside, *(device for device, count in own.items() if count >= SAME_FAULT - 1)}
    return doubtful if set(devices) - doubtful else set(state.set_aside)


def diagnosis(state: PanelState, chain: str) -> str:
    """Why a chain has to be parked, if it has."""
    if not (own := [fault for fault in state.faults if fault.chain == chain]):
        return ""
    same = [fault for fault in own if fault.signature == own[-1].signature]
    if len(same) < SAME_FAULT and len(own) < MOST_FAULTS:
        return ""
    count = f"the same fault {len(same)} times" if len(same) >= SAME_FAULT else f"{len(own)} faults"
    places = ", ".join(sorted({fault.device for fault in own if fault.device}))
    return f"{count} with no progress, {own[-1].activity or 'as it started'}, on {places}: {own[-1].cause}"


def _keep(state: PanelState, faults: list[PanelState.Fault]) -> None:
    copies = PanelState(faults=faults)
    state.ClearField("faults")
    state.MergeFrom(copies)
