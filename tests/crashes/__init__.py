"""Real worker processes are killed, paused and drained, and then the store is audited.

Workers note what they do in a `ledger`; `agent`, `client` and `worker` are what they run;
`campaigns` sends the signals; `audit` compares the ledger with the store; and `faults` shows
that each of its checks can fail.
"""
