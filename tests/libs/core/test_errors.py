import pytest

from greenroom.core import errors
from greenroom.core.errors import Fault, GreenroomError

CLASSES = [value for value in vars(errors).values() if isinstance(value, type) and issubclass(value, GreenroomError)]


@pytest.mark.parametrize("error_class", CLASSES)
def test_an_error_is_rebuilt_as_its_own_class(error_class):
    sent = error_class("message", [Fault("field", "is wrong")])
    received = GreenroomError.of_kind(sent.kind, str(sent), sent.faults)
    assert (type(received), str(received), received.faults) == (error_class, "message", [("field", "is wrong")])


def test_running_out_of_memory_has_a_kind_of_its_own():
    error = errors.as_greenroom_error(MemoryError())
    assert (error.kind, error.status) == ("OUT_OF_MEMORY", "RESOURCE_EXHAUSTED")
