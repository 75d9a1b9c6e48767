"""A Dask preload, without which one TLS connection that ends breaks healthy ones.

Python leaves a broken pipe in OpenSSL's error queue, and the thread's next read of any socket then fails with it:
https://github.com/python/cpython/issues/148594
"""

import ssl
from contextlib import suppress

from tornado.iostream import SSLIOStream

_close = SSLIOStream.close_fd
_SPARE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _close_and_forget_errors(stream: SSLIOStream) -> None:
    _close(stream)
    with suppress(ssl.SSLError):
        _SPARE.set_ciphers("none such")  # Failing here empties the queue, which `ssl` has no function for.


SSLIOStream.close_fd = _close_and_forget_errors  # type: ignore[method-assign, assignment]
