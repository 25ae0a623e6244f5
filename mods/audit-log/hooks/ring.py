"""One conversation's entries, in the store that all of a tenant's conversations share.

    <session>/<slot>   an entry
    <session>/open     there while the conversation lasts; it expires if the server died
    shared             how many slots the open conversations hold beyond their own few

A conversation overwrites only its own oldest entries. Those of conversations that have ended stay
until the store is full.
"""

import asyncio

from modhost import HooksError

OWN_SLOTS = 4
DAY_MS = 24 * 60 * 60 * 1000
DROPPED_AT_ONCE = 500  # Finding them lists the whole store, so that should be rare.


class Ring:
    def __init__(self, most_slots, most_shared):
        self.most_slots = most_slots
        self.most_shared = most_shared
        self.session = ""
        self.slots = self.written = 0
        self.renewal = None
        self.turn = asyncio.Lock()

    async def open(self, api):
        """Go on from any entries that it has, after a reload or when a conversation is resumed."""
        self.session = await api.session.id()
        while entry := await api.store.get(f"{self.session}/{self.slots}"):
            self.slots += 1
            self.written = max(self.written, entry["number"] + 1)
        if self.slots:
            was_open = await api.store.get(f"{self.session}/open")
            await self.mark_open(api)
            if not was_open:
                await share(api, self.slots - OWN_SLOTS, 1)

    async def close(self, api):
        if self.renewal:
            self.renewal.cancel()
            await api.store.delete(f"{self.session}/open")
            await share(api, self.slots - OWN_SLOTS, -1)

    async def append(self, api, entry):
        async with self.turn:
            if not self.renewal:
                await self.mark_open(api)
            entry = {**entry, "number": self.written}
            if self.written == self.slots and await self.grow(api, entry):
                self.slots += 1
            else:
                await put(api, self.key_of(entry), entry)
            self.written += 1
        return entry

    async def amend(self, api, entry):
        async with self.turn:
            if self.written - entry["number"] <= self.slots:  # Else its slot is another's by now.
                await put(api, self.key_of(entry), entry)

    def key_of(self, entry):
        return f"{self.session}/{entry['number'] % self.slots}"

    async def grow(self, api, entry):
        """Write the entry to a new slot, if there is one to be had."""
        if self.slots >= self.most_slots:
            return False
        borrowed = int(self.slots >= OWN_SLOTS)
        try:
            if not borrowed or await share(api, borrowed, 1) <= self.most_shared:
                await put(api, f"{self.session}/{self.slots}", entry)
                return True
        except HooksError as error:
            if error.code != "quota" or not self.slots:
                raise
        await share(api, borrowed, -1)
        return False

    async def mark_open(self, api):
        async def renew():
            await put(api, f"{self.session}/open", True, ttlMs=7 * DAY_MS)

        await renew()
        self.renewal = api.clock.every(DAY_MS, renew)


async def share(api, slots, sign):
    """Count slots in or out. The count starts again monthly, since dead servers give none back."""
    if slots <= 0:
        return 0
    by = sign * slots
    return await with_room(api, lambda: api.store.increment("shared", by, ttlMs=30 * DAY_MS))


async def put(api, key, value, **options):
    await with_room(api, lambda: api.store.set(key, value, **options))


async def with_room(api, write):
    while True:
        try:
            return await write()
        except HooksError as error:
            if error.code != "quota":
                raise
            if not await drop_ended(api):
                return await write()  # Another conversation may just have made room.


async def drop_ended(api):
    """Delete whole conversations that have ended, the oldest first. False if there are none."""
    conversations = {}
    for key in await api.store.keys():
        conversations.setdefault(key.rpartition("/")[0], []).append(key)
    dropped = []
    for session, keys in conversations.items():
        if session and f"{session}/open" not in keys and len(dropped) < DROPPED_AT_ONCE:
            dropped += keys
    await asyncio.gather(*(api.store.delete(key) for key in dropped))
    return bool(dropped)
