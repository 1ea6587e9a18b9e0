"""Gives a session thousands of settled tasks quickly: on the scripted model, each run delegates a hundred."""

_JOBS = 100
_JOB = {"name": "task", "args": {"agent": "job", "prompt": "p" * 8000}}
_RULES = [{"when": {"agent": "lead", "turn": 1}, "calls": [_JOB] * _JOBS}, {"say": "ok"}]
MODELS = {"default": {"style": "scripted", "rules": _RULES}}


def grow(daemon, session_id, tasks):
    """The daemon must have MODELS. Each task has a prompt of 8,000 bytes."""
    daemon.PutAgent(agent={"name": "job"})
    daemon.PutAgent(agent={"name": "lead", "team": ["job"]})
    for _ in range(tasks // _JOBS):
        assert daemon.Run(session_id=session_id, agent="lead", prompt="go", new_handle=True).result.text == "ok"
