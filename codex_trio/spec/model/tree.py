"""What holds between the threads of a tree. Each thread by itself is a `State`."""

from typing import NamedTuple

from .state import Action, Forbidden


class Agent(NamedTuple):
    id: str
    parent: str
    max_running: int | None
    running: bool = False


#: The loaded sub-agents, of any number of roots.
Tree = tuple[Agent, ...]


def step_tree(
    tree: Tree, thread: str, action: Action, *, is_regular: bool = True
) -> tuple[Tree, tuple[str, ...]]:
    """`action` is one of `thread`'s own, or `join`, whose value is the new `Agent`."""
    me = next((agent for agent in tree if agent.id == thread), None)
    others = tuple(agent for agent in tree if agent is not me)
    child = next((agent.id for agent in tree if agent.parent == thread), None)
    match action:
        case ("join", _, agent):
            return (*others, agent), ()
        case ("started", _, _) if me and is_regular:
            root = _root(tree, thread)
            running = sum(agent.running and _root(tree, agent.id) == root for agent in others)
            if me.max_running is not None and running >= me.max_running:
                raise Forbidden("AGENT-4", f"at most {me.max_running} sub-agents to run at once")
            return (*others, me._replace(running=True)), ("AGENT-4", "AGENT-5")
        case ("ended", _, _) if me:
            return (*others, me._replace(running=False)), ()
        case ("reply", _, ("suspended", _)) if child:
            raise Forbidden("AGENT-6", f"HasLiveDescendants, since {child!r} is loaded")
        case ("reply", _, ("has_live_descendants",)):
            return tree, ("AGENT-6",)
        case ("hook", _, "on_thread_stop") | ("closed", _, _) if child:
            raise Forbidden("AGENT-7", f"the sub-agent {child!r} to close before its parent")
        case ("closed" | "die", _, _) if me:
            return others, ("AGENT-7",)
        case ("die" | "open", _, _) if child:  # A tree has one worker, so they have died too.
            return tuple(agent for agent in tree if _root(tree, agent.id) != thread), ()
    return tree, ()


def _root(tree: Tree, thread: str) -> str:
    parents = {agent.id: agent.parent for agent in tree}
    while thread in parents:
        thread = parents.pop(thread)
    return thread
