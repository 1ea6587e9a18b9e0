"""The rules of a session. There is no I/O, clock, randomness or asyncio here.

- `records` are what has happened. They are the journal, and the only truth.
- `state` is what the rules need to know now, and `fold` applies a record to it. What has finished moves from the state
  to `history`, which lives in the store.
- An input is a typed value, such as a command or a model's reply. Its rule, in `rules`, refuses it or emits records
  into a `Step`. `ready` turns a finished step into one value that tells the engine what to store and what to do.
- `reads` are the questions that can be asked of the state, and `views` are their answers.
"""
