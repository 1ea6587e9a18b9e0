limits: {host_grace_ms: 60000, drain_ms: 0}
models:
  default:
    style: scripted
    rules:
      - when: {agent: support, prompt: instead}
        say: Steered
      - when: {agent: lead, prompt: instead}
        say: Steered
      - when: {agent: support, turn: 1, prompt: twice}
        calls:
          - {name: refund, args: {order: A-1, cents: 500}}
          - {name: refund, args: {order: B-2, cents: 700}}
      - when: {agent: support, turn: 1, prompt: forty}
        calls: [
          &cent {name: refund, args: {order: A-1, cents: 1}}, *cent, *cent, *cent, *cent, *cent, *cent, *cent,
          *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent,
          *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent,
        ]
      - when: {agent: support, turn: 1, prompt: huge}
        calls: [{name: refund, args: {order: A-1, cents: 9007199254740993}}]
      - when: {agent: support, turn: 1, prompt: shouting}
        calls: [{name: refund, args: {order: A-1, cents: 5, CENTS: 500000}}]
      - when: {agent: support, turn: 1}
        calls: [{name: refund, args: {order: A-1, cents: 500}}]
      - when: {agent: greedy}
        calls: [{name: refund, args: {order: A-1, cents: 1}}]
      - when: {agent: lead, turn: 1}
        calls:
          - {name: task, args: {agent: support, prompt: one}}
          - {name: task, args: {agent: support, prompt: two}}
          - {name: task, args: {agent: support, prompt: three}}
      - when: {agent: stuck}
        delay_ms: 600000
        say: too late
      - when: {agent: talker}
        word_ms: 100
        say: "größer 日本語 one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
      - when: {agent: mute}
        say: ""
      - when: {agent: echo}
        say: "{prompt}"
      - when: {agent: support}
        say: "Done: {results}"
      - when: {agent: lead}
        say: "All: {results}"
