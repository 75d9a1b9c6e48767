"""Bad input fails a run with its message alone. Only a fault of ours gets a traceback."""

import functools
from collections.abc import Callable
from typing import Any

from prefect import State
from prefect.states import Failed

from boxplace.errors import BoxplaceError, explained

_STATE_NAME = "Refused"


def failing_plainly[**P](function: Callable[P, Any]) -> Callable[P, Any]:
    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Any:
        try:
            with explained():
                return function(*args, **kwargs)
        except BoxplaceError as error:
            return Failed(name=_STATE_NAME, message=str(error))

    return wrapper


def result_of(state: State[Any] | Any) -> Any:
    """Also of a function that was called without Prefect."""
    if not isinstance(state, State):
        return state
    if state.name == _STATE_NAME:
        raise BoxplaceError(state.message)
    return state.result()
