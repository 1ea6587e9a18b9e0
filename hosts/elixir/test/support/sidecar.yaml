listen: ${TOOLNEXUS_ADDRESS}
store: sqlite:///sidecar.db
models:
  default:
    style: scripted
    rules:
      - when: {prompt: pay twice, turn: 1}
        calls: [{name: pay, args: {cents: 1}}, {name: pay, args: {cents: 2}}]
      - when: {prompt: pay forty times, turn: 1}
        calls: [
          &cent {name: pay, args: {cents: 1}}, *cent, *cent, *cent, *cent, *cent, *cent, *cent,
          *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent,
          *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent, *cent,
        ]
      - when: {prompt: pay a fortune, turn: 1}
        calls: [{name: pay, args: {cents: 9007199254740993}}]
      - when: {prompt: pay a cent, turn: 1}
        calls: [{name: pay, args: {cents: 1}}]
      - when: {prompt: wire, turn: 1}
        calls: [{name: wire, args: {}}]
      - when: {prompt: pay, turn: 1}
        calls: [{name: pay, args: {cents: 5}}]
      - when: {agent: lead, turn: 1}
        calls:
          - {name: task, args: {agent: payer, prompt: pay}}
          - {name: task, args: {agent: payer, prompt: pay a fortune}}
      - when: {prompt: Classify}
        say: '{"mood": "angry"}'
      - when: {prompt: say nothing}
        say: ""
      - when: {prompt: stall}
        say: too late
        delay_ms: 600000
      - when: {prompt: recite}
        say: één two three four five six seven eight nine ten
        word_ms: 200
      - say: "Done: {results}"
