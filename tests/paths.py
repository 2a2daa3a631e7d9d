"""Kinds of path that the channel's own model lacks."""

from semlink.runtime.transport.impairment import Channel, Impairments


class Policer(Channel):
    """A bucket of tokens, as in RFC 2697: what finds too few is dropped, and nothing is delayed."""

    def __init__(self, rate_bps, bucket_bytes, **path):
        super().__init__(Impairments(**{"delay_s": 0.02, **path}))
        self.rate_bps, self._bucket_bytes, self._tokens, self._filled_s = rate_bps, bucket_bytes, bucket_bytes, 0.0

    def push(self, datagram, now_s):
        self._tokens = min(self._tokens + (now_s - self._filled_s) * self.rate_bps / 8, self._bucket_bytes)
        self._filled_s = now_s
        if self._tokens >= len(datagram):
            self._tokens -= len(datagram)
            super().push(datagram, now_s)
        else:
            self.counts.packets += 1
            self.counts.overflowed += 1


class Narrow(Channel):
    """It drops large datagrams and tells nobody, as a tunnel may."""

    def __init__(self, most_bytes, **path):
        super().__init__(Impairments(**{"delay_s": 0.02, **path}))
        self._most_bytes = most_bytes

    def push(self, datagram, now_s):
        if len(datagram) <= self._most_bytes:
            super().push(datagram, now_s)
