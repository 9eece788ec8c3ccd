"""Small Trio programs with races in them. The golden trace depends on their line numbers."""

import trio

from codex_trio.testing.scheduling import current_run


async def lost_update():
    account = {"balance": 0}

    async def deposit():
        balance = account["balance"]
        current_run().note(f"read {balance}")
        await trio.lowlevel.checkpoint()
        account["balance"] = balance + 1

    async with trio.open_nursery() as nursery:
        nursery.start_soon(deposit)
        nursery.start_soon(deposit)
    assert account["balance"] == 2, "an update was lost"


async def locked_update():
    account, lock = {"balance": 0}, trio.Lock()

    async def deposit():
        async with lock:
            balance = account["balance"]
            await trio.lowlevel.checkpoint()
            account["balance"] = balance + 1

    async with trio.open_nursery() as nursery:
        nursery.start_soon(deposit)
        nursery.start_soon(deposit)
    assert account["balance"] == 2


async def opposite_locks():
    async def take(first, second):
        async with first:
            await second.acquire()
            second.release()

    left, right = trio.Lock(), trio.Lock()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(take, left, right, name="forwards")
        nursery.start_soon(take, right, left, name="backwards")


async def cancelled_between_effects():
    effects = []

    async def refund():
        await trio.lowlevel.checkpoint()
        effects.append("paid")
        await trio.lowlevel.checkpoint()
        effects.append("recorded")

    async def interrupt():
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(refund)
        nursery.start_soon(interrupt)
    assert effects != ["paid"]


async def quick_work_with_a_timeout():
    with trio.fail_after(60):
        for _ in range(5):
            await trio.lowlevel.checkpoint()


async def crowd():
    """The order of twelve tasks that an event, a deadline and a cancellation wake together."""
    order, event = [], trio.Event()

    async def member(name):
        try:
            await event.wait()
            order.append(name)
            await trio.sleep(1)
            for _ in range(22):
                order.append(name)
                await trio.lowlevel.checkpoint()
            await trio.sleep_forever()
        finally:
            order.append(name)

    async with trio.open_nursery() as nursery:
        for name in "abcdefghijkl":
            nursery.start_soon(member, name, name=f"member {name} of a crowd with long names")
        await trio.sleep(1)
        event.set()
        await trio.sleep(2)
        nursery.cancel_scope.cancel()
    return "".join(order)


async def needle_in_noise():
    """Fails only if a's fifth step, b's fourth and a's sixth come in that order."""
    log = []

    async def count(name):
        for number in range(10):
            log.append(f"{name}{number}")
            await trio.lowlevel.checkpoint()

    async with trio.open_nursery() as nursery:
        for name in "vawxbyz":
            nursery.start_soon(count, name, name=name)
    assert not log.index("a4") < log.index("b3") < log.index("a5")
